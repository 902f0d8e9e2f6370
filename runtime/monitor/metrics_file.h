#pragma once

#include <filesystem>
#include <string>

#include "utils/unique_fd.h"

namespace braid {

// Appends lines to a file, each as it is given. A full disk must not end a job that has steps to
// save, so lines that cannot be written wait in memory until they can.
class MetricsFile {
 public:
  // Throws std::system_error if it cannot be opened.
  explicit MetricsFile(const std::filesystem::path& path);

  // Returns the errno, if lines are left waiting, or else 0.
  int append(const std::string& line);

 private:
  UniqueFd descriptor_;
  std::string waiting_;
};

}  // namespace braid
