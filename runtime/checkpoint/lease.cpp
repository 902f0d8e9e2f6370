#include "runtime/checkpoint/lease.h"

#include "runtime/checkpoint/manifest.h"

namespace braid {

std::optional<CheckpointLease> CheckpointLease::take(const std::filesystem::path& checkpoint,
                                                     bool is_exclusive) {
  UniqueFd manifest(open((checkpoint / kManifestName).c_str(),
                         (is_exclusive ? O_RDWR : O_RDONLY) | O_CLOEXEC | O_NONBLOCK));
  if (is_exclusive && !manifest.is_open()) return {};  // a read-only checkpoint
  struct flock lock{.l_type = F_RDLCK, .l_whence = SEEK_SET};
  if (is_exclusive) lock.l_type = F_WRLCK;
  if (manifest.is_open() && fcntl(manifest.get(), F_OFD_SETLK, &lock) != 0 &&
      (errno == EAGAIN || errno == EACCES)) {
    return {};
  }
  // The pruner may have renamed the folder under its lock. Other damage is left to the reader.
  if (std::error_code ignored;
      symlink_status(checkpoint, ignored).type() == std::filesystem::file_type::not_found) {
    return {};
  }
  CheckpointLease lease;
  lease.manifest_ = std::make_shared<UniqueFd>(std::move(manifest));
  return lease;
}

}  // namespace braid
