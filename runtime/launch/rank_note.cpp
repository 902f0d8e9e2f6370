#include "runtime/launch/rank_note.h"

#include <fstream>

#include "runtime/launch/environment.h"
#include "utils/error.h"
#include "utils/files.h"

namespace braid {
namespace {

std::filesystem::path note_path(const std::filesystem::path& folder, int rank) {
  return folder / concat("note-", rank);
}

}  // namespace

void RankNote::post(int rank) const {
  const std::optional<std::string> folder = environment_variable(kLauncherFolderVariable);
  if (!folder) return;
  try {
    replace_file(note_path(*folder, rank),
                 concat(pid, ' ', timeout_seconds, ' ', has_watching_peers, ' ', has_begun, ' ',
                        status, ' ', lock_inode, ' ', run));
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
    // In a container the folder may be out of reach, and the job runs without.
  }
}

std::optional<RankNote> RankNote::read(const std::filesystem::path& launcher_folder, int rank) {
  std::ifstream file(note_path(launcher_folder, rank));
  RankNote note;
  if (!(file >> note.pid >> note.timeout_seconds >> note.has_watching_peers >> note.has_begun >>
        note.status >> note.lock_inode))
    return {};
  std::getline(file.ignore(), note.run, '\0');
  return note;
}

void RankNote::remove(const std::filesystem::path& launcher_folder, int rank) {
  std::filesystem::remove(note_path(launcher_folder, rank));
}

}  // namespace braid
