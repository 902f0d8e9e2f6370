#pragma once

#include <filesystem>
#include <fstream>

#include "utils/json_text.h"

namespace braid {

// Writes a new TensorBoard event file, which supersedes earlier files in the folder from
// `first_step` on. Writing throws std::system_error.
class TensorBoardFile {
 public:
  TensorBoardFile(const std::filesystem::path& folder, int64_t first_step);

  // A scalar for each number in the object `fields`, tagged with `prefix` and its key.
  void add(int64_t step, const std::string& prefix, const Json& fields);

 private:
  void write_event(int64_t step, const std::string& content);

  std::filesystem::path path_;
  std::ofstream file_;
};

}  // namespace braid
