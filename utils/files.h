#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace braid {

// The whole of a small file, or of a pipe. Throws InputError; `role` says what the file is for.
std::string read_file(const std::filesystem::path& path, std::string_view role);

// Writes under another name and renames, so that a reader sees all of `text` or none of it.
void replace_file(const std::filesystem::path& path, std::string_view text);

// A new private folder, which is removed with all that it holds.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

// A regular file, mapped read-only. It holds no descriptor open.
class MappedFile {
 public:
  // Throws InputError; `role` says what the file is for.
  MappedFile(const std::filesystem::path& path, std::string_view role);
  MappedFile(MappedFile&& other) noexcept;
  MappedFile& operator=(MappedFile&&) = delete;
  ~MappedFile();

  std::span<const uint8_t> bytes() const { return bytes_; }

 private:
  std::span<uint8_t> bytes_;
};

}  // namespace braid
