#pragma once

#include <filesystem>

#include "runtime/config/config.h"
#include "utils/json_text.h"

// Any mistake is an InputError that names the key or the file.
namespace braid {

// Only a run needs its data and its length.
enum class ConfigUse : uint8_t {
  running,
  measuring,
  planning,  // whose layout is left to a search, but for the keys that the overrides give
};

// Reads a config file, applies `key=value` overrides in order, takes what they leave open from the
// Hugging Face model that they name, checks the result and fills in the family's defaults.
Config load_config(const std::filesystem::path& file, const std::vector<std::string>& overrides,
                   ConfigUse use = ConfigUse::running);

// The resolved model of a run's config_json(), which was read from `source`.
ModelConfig load_saved_model(const Json& config, const std::string& source);

// That of a Hugging Face config.json, or its folder.
ModelConfig hugging_face_model_of(const Json& config);
ModelConfig load_hugging_face_model(const std::filesystem::path& folder);

}  // namespace braid
