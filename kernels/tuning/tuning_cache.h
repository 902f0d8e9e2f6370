#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace braid {

// What timing and checking have decided, kept between runs as a file for each question. Any number
// of processes may share the folder. Losing or damaging it only costs the time of deciding again.
class TuningCache {
 public:
  // Without a root nothing is kept.
  TuningCache(const std::optional<std::filesystem::path>& root, const std::string& identity);

  std::optional<std::string> get(const std::string& key) const;
  void put(const std::string& key, const std::string& value) const;

 private:
  std::optional<std::filesystem::path> folder_;
};

}  // namespace braid
