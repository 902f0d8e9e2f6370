#pragma once

#include "runtime/config/data_config.h"
#include "utils/json_text.h"

// Value types (see value_types.h) for data.train and data.validation. read() throws InputError when
// it can be more specific than expected().
namespace braid::value_types {

struct TrainingEntries {
  static std::string expected() {
    return R"(a path, a prefix or a glob, or a list of those or of {"path": ..., "weight": ...})";
  }
  static Json schema();
  static std::optional<std::vector<DataEntry>> read(const Json& json);
  static Json write(const std::vector<DataEntry>& entries);
};

struct ValidationEntries {
  static std::string expected() {
    return R"(a path, a prefix or a glob, or a list of those or of {"path": ..., "name": ...})";
  }
  static Json schema();
  static std::optional<std::vector<DataEntry>> read(const Json& json);
  static Json write(const std::vector<DataEntry>& entries) {
    return TrainingEntries::write(entries);
  }
};

}  // namespace braid::value_types
