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

// A regular file, mmapped read-only. It holds no descriptor open.
class MappedFile {
 public:
  // `scattered` turns readahead off (MADV_RANDOM).
  enum class Access : uint8_t { usual, scattered };

  // Throws InputError; `role` says what the file is for.
  MappedFile(const std::filesystem::path& path, std::string_view role,
             Access access = Access::usual);
  MappedFile(MappedFile&& other) noexcept;
  MappedFile& operator=(MappedFile&&) = delete;
  ~MappedFile();

  std::span<const uint8_t> bytes() const { return bytes_; }

  // Prefetches these bytes (MADV_WILLNEED), without waiting.
  void request(int64_t offset, int64_t count) const;

  // Runs `reading`, and turns a SIGBUS, from truncation or a disk error, into ChangedFile. That is
  // a longjmp, so no destructor within `reading` runs.
  void guard(c10::function_ref<void()> reading) const;

  // Whether its ctime has changed; throws ChangedFile if its size has. A file that was deleted, or
  // replaced under its name, lives on unchanged in the mapping.
  bool was_touched() const;

  ChangedFile changed() const;

 private:
  std::string path_;
  std::string role_;
  struct stat mapped_{};
  std::span<uint8_t> bytes_;
};

// An unaligned read, with no bounds check.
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
