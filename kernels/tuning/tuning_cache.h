#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace braid {

// The on-disk cache of autotuning and verification results, with a file for each key. Processes may
// share the folder. If it is lost or damaged, the results are just computed again.
class TuningCache {
 public:
  // Without a root nothing is stored.
  TuningCache(const std::optional<std::filesystem::path>& root, const std::string& identity);

  std::optional<std::string> get(const std::string& key) const;
  void put(const std::string& key, const std::string& value) const;

 private:
  std::optional<std::filesystem::path> folder_;
};

}  // namespace braid
