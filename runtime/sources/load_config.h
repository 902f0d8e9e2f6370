#pragma once

#include <filesystem>

#include "runtime/config/config.h"
#include "utils/json_text.h"

// Config loading. Any mistake is an InputError that names the key or the file.
namespace braid {

// Only `running` requires data.train and a number of steps.
enum class ConfigUse : uint8_t {
  running,
  measuring,
  planning,  // the layout is searched, except for overridden keys
};

// Reads a config file, applies `key=value` overrides in order, fills unset model keys from the
// named Hugging Face model, validates the result and fills in the family's defaults.
Config load_config(const std::filesystem::path& file, const std::vector<std::string>& overrides,
                   ConfigUse use = ConfigUse::running);

// The resolved model of a run's config_json(), which was read from `source`.
ModelConfig load_saved_model(const Json& config, const std::string& source);

// The same, from a Hugging Face config.json or its folder.
ModelConfig hugging_face_model_of(const Json& config);
ModelConfig load_hugging_face_model(const std::filesystem::path& folder);

}  // namespace braid
