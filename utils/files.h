#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "utils/error.h"

// Paths and whole-file I/O.
namespace braid {

inline constexpr int64_t kLargestWholeFile = 64 << 20;

// Reads a file or pipe of up to that size. Throws InputError, which `role` (its purpose) begins.
std::string read_file(const std::filesystem::path& path, std::string_view role);

// `code` is an errno.
InputError unreadable(const std::filesystem::path& path, std::string_view role, int code);

bool is_present(const std::filesystem::path& path);

// With a leading ~ or ~name replaced as a shell would. Throws InputError if there is no such home.
std::string expand_user(const std::string& path);

// `folder` with `suffix` appended to its name. Also handles "runs/a/" and ".".
std::filesystem::path sibling_path(const std::filesystem::path& folder, std::string_view suffix);

// The running executable's folder.
std::filesystem::path program_folder();

// $XDG_CACHE_HOME/braid, or else ~/.cache/braid. Absent without a home.
std::optional<std::filesystem::path> user_cache_folder();

// For a message about a file that is not there: " (paths are relative to FOLDER)".
std::string relative_paths_hint();

// Writes under another name and renames, so that a reader sees all of `text` or none of it.
void write_atomically(const std::filesystem::path& path, std::string_view text);

// A new private folder, which is removed with all that it holds.
class TemporaryFolder {
 public:
  explicit TemporaryFolder(
      const std::filesystem::path& parent = std::filesystem::temp_directory_path());
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace braid
