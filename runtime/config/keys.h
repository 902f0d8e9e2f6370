#pragma once

#include <functional>

#include "runtime/config/config.h"
#include "utils/json_text.h"

namespace braid {

// Keeps every row of a tensor within an int, which is what the kernels index rows with.
inline constexpr int64_t kMaxRowWidth = 1 << 24;

// The most ranks along one.
inline constexpr int64_t kMaxParallelSize = 1 << 14;

// By which a file names its schema for an editor. Braid does not read it.
inline constexpr const char* kSchemaKey = "$schema";

// A config key, bound to its field.
struct Key {
  std::string name;  // dotted
  std::string expected;
  std::function<bool(const Json&)> read;  // false, and no change, if the value is not as expected
  std::function<Json()> write;
  bool required = false;

  // For the manual and for editors.
  const char* description = "";  // in Markdown
  std::function<Json()> schema;  // of the value's usual forms
};

// The one list of keys. `config` must outlive it.
std::vector<Key> keys_of(Config& config);

// Those within model.rope_scaling, for its type.
std::vector<Key> rope_scaling_keys(RopeScaling& scaling);

// Where a dotted key lies in config_json().
Json::json_pointer pointer_to(std::string key);

// With every key. Loading the result gives the same config.
Json config_json(Config config);

}  // namespace braid
