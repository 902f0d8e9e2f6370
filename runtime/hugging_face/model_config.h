#pragma once

#include <filesystem>

#include "runtime/model/architecture.h"
#include "utils/json_text.h"

// Between a Hugging Face config.json and the `model` section of Braid's config.
namespace braid {

inline constexpr const char* kModelConfigName = "config.json";

struct ImportedKey {
  std::string name;       // Braid's
  std::string alias;      // the file's
  Json value;             // not yet checked
  std::string ambiguity;  // if not empty: why the user must choose this key's value
};

struct ImportedConfig {
  std::string file;
  std::vector<ImportedKey> keys;  // all that describe the model, with defaults for those it lacks
  std::vector<std::string> notices;
};

// `place` is the file or its folder. A key that would change the computation in a way that Braid
// cannot follow is an InputError that names it.
ImportedConfig import_config(const std::filesystem::path& place, std::string_view role);
ImportedConfig import_config_json(const Json& config, const std::string& file);

}  // namespace braid
