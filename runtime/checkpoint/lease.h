#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "utils/unique_fd.h"

namespace braid {

// A reader-writer lock that keeps a checkpoint from being pruned while it is read. It is an fcntl
// lock on the manifest, so it writes nothing, and ends with its last copy or its process. On a file
// system without locks every lease is granted.
class CheckpointLease {
 public:
  // Shared. Absent if the checkpoint is being pruned, or is gone.
  static std::optional<CheckpointLease> to_read(const std::filesystem::path& checkpoint) {
    return take(checkpoint, /*is_exclusive=*/false);
  }

  // Exclusive. Absent while any process is reading.
  static std::optional<CheckpointLease> to_prune(const std::filesystem::path& checkpoint) {
    return take(checkpoint, /*is_exclusive=*/true);
  }

 private:
  static std::optional<CheckpointLease> take(const std::filesystem::path& checkpoint,
                                             bool is_exclusive);

  std::shared_ptr<const UniqueFd> manifest_;
};

}  // namespace braid
