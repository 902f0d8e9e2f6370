#pragma once

#include <filesystem>
#include <span>

#include "utils/error.h"
#include "utils/unique_fd.h"

namespace braid {

// A file that is missing, damaged or not what it claims to be. The parts complete the sentence
// that its name begins.
class UnreadableFile : public InputError {
 public:
  template <class... Parts>
  explicit UnreadableFile(const std::filesystem::path& path, const Parts&... parts)
      : InputError("'", path.string(), "' ", parts...) {}
};

// A regular file that may be damaged or hostile. It is not mapped, since a failing disk or a
// truncation would then end the process without a word. Its faults are UnreadableFiles.
class InputFile {
 public:
  explicit InputFile(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  int64_t size() const { return size_; }

  void read(int64_t offset, std::span<char> target) const;

  // All of it, unless it has more than `most` bytes.
  std::string text(int64_t most) const;

 private:
  std::filesystem::path path_;
  UniqueFd descriptor_;
  int64_t size_ = 0;
};

}  // namespace braid
