#pragma once

#include <filesystem>
#include <string>

#include "utils/unique_fd.h"

namespace braid {

// The writer of metrics.jsonl: appends each line at once. A full disk must not end a job with
// unsaved steps, so failed writes are buffered in memory and retried.
class MetricsFile {
 public:
  // Throws std::system_error if it cannot be opened.
  explicit MetricsFile(const std::filesystem::path& path);

  // Returns errno if lines remain buffered, or else 0.
  int append(const std::string& line);

 private:
  UniqueFd descriptor_;
  std::string waiting_;
};

}  // namespace braid
