#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "utils/error.h"

namespace braid {

inline constexpr int64_t kLargestWholeFile = 64 << 20;

// The whole of a file or a pipe, up to that size. Throws InputError; `role` says what the file is
// for.
std::string read_file(const std::filesystem::path& path, std::string_view role);

// For an errno.
InputError unreadable(const std::filesystem::path& path, std::string_view role, int code);

bool is_present(const std::filesystem::path& path);

// With a leading ~ or ~name replaced as a shell would. Throws InputError if there is no such home.
std::string expand_user(const std::string& path);

// The name of a folder's neighbour: its own with `suffix`, also for "runs/a/" and ".".
std::filesystem::path sibling_path(const std::filesystem::path& folder, std::string_view suffix);

// That of the running program.
std::filesystem::path program_folder();

// Where Braid keeps what it can make again, if the user has such a place.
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
