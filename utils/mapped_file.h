#pragma once

#include <c10/util/FunctionRef.h>
#include <sys/stat.h>

#include <cstdint>
#include <cstring>
#include <filesystem>
#include <span>
#include <string_view>

#include "utils/error.h"

namespace braid {

// A file that is no longer what it was when it was mapped.
class ChangedFile : public InputError {
 public:
  using InputError::InputError;
};

// A regular file, mapped read-only. It holds no descriptor open.
class MappedFile {
 public:
  // A scattered one reads no page but those that are touched or requested.
  enum class Access : uint8_t { usual, scattered };

  // Throws InputError; `role` says what the file is for.
  MappedFile(const std::filesystem::path& path, std::string_view role,
             Access access = Access::usual);
  MappedFile(MappedFile&& other) noexcept;
  MappedFile& operator=(MappedFile&&) = delete;
  ~MappedFile();

  std::span<const uint8_t> bytes() const { return bytes_; }

  // Starts the disk on these bytes, without waiting.
  void request(int64_t offset, int64_t count) const;

  // Runs `reading`, and throws ChangedFile where it would have died of SIGBUS: at a page that has
  // been cut off, or that the disk cannot give. No destructor within `reading` is run then.
  void guard(c10::function_ref<void()> reading) const;

  // Throws ChangedFile if its size has changed, and else tells whether it may have been written to.
  // A file that has been deleted, or replaced under its name, lives on in the mapping as it was.
  bool was_touched() const;

  ChangedFile changed() const;

 private:
  std::string path_;
  std::string role_;
  struct stat mapped_{};
  std::span<uint8_t> bytes_;
};

// It need not be aligned. The caller sees to it that the bytes are there.
template <class Plain>
Plain value_at(std::span<const uint8_t> bytes, size_t offset) {
  Plain value;
  std::memcpy(&value, bytes.data() + offset, sizeof value);
  return value;
}

inline std::string_view as_text(std::span<const uint8_t> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace braid
