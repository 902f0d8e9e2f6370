#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace braid {

// What a rank of `braid train` tells braidrun, through a file. It holds behind any wrapper script.
struct RankInfo {
  int pid = 0;
  double timeout_seconds = 0;
  bool has_watching_peers = false;  // who can say more of a freeze than the launcher can
  std::string run;                  // absolute; given once the job has that folder's lock
  uint64_t lock_inode = 0;          // of that folder
  bool has_begun = false;           // its steps, and so has something to save
  int status = -1;                  // given just before a clean exit

  // Does nothing under another launcher.
  void write(int rank) const;

  static std::optional<RankInfo> read(const std::filesystem::path& launcher_folder, int rank);
  static void remove(const std::filesystem::path& launcher_folder, int rank);
};

}  // namespace braid
