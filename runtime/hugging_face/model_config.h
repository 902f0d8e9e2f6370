#pragma once

#include <filesystem>

#include "runtime/model/architecture.h"
#include "utils/json_text.h"

// Converts between a Hugging Face config.json and the `model` section of Braid's config.
namespace braid {

inline constexpr const char* kModelConfigName = "config.json";

struct ImportedKey {
  std::string name;       // Braid's
  std::string alias;      // the file's
  Json value;             // not yet checked
  std::string ambiguity;  // if not empty: why the user must set this key
};

struct ImportedConfig {
  std::string file;
  std::vector<ImportedKey> keys;  // every model key, with defaults for those absent
  std::vector<std::string> notices;
  std::optional<std::array<int64_t, 2>> fp8_block;  // if the weights are as block_fp8.h says

  // `ours` is a key within `model`. The first adds it, as null, if it is new.
  ImportedKey& key(const std::string& ours);
  void set(const std::string& ours, const std::string& theirs, const Json& value);
};

// `place` is the file or its folder. An unsupported key that would change the computation is an
// InputError that names it.
ImportedConfig import_config(const std::filesystem::path& place, std::string_view role);
ImportedConfig import_config_json(const Json& config, const std::string& file);

}  // namespace braid
