#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "utils/unique_fd.h"

namespace braid {

// A run folder, held by descriptor: a job follows it through a rename, and never writes into
// another folder that takes its name. Copies hold the same one, and any thread may call.
class RunHandle {
 public:
  // Makes the folder and its lock file, if they are not there. Throws std::system_error.
  explicit RunHandle(std::filesystem::path name);

  // Leads to the folder wherever it is. It is valid in this process alone, and not for messages.
  const std::filesystem::path& path() const { return path_; }

  // For messages: the name that it was given, until that leads elsewhere.
  std::filesystem::path name() const;
  bool has_moved() const;

  // A message that may have path() in it, with name() in its place.
  std::string with_real_paths(const std::string& message) const;

  // Whether the folder or its lock file has been deleted. Another job may have what is left.
  bool is_lost() const;

  // Tells it from any other run on its file system, for as long as it is held.
  uint64_t lock_inode() const;

  // Throws std::system_error if it is lost. Call it before writing.
  void check() const;

 private:
  std::filesystem::path given_;
  std::shared_ptr<const UniqueFd> folder_;
  std::filesystem::path path_;
  std::shared_ptr<const UniqueFd> lock_file_;
};

}  // namespace braid
