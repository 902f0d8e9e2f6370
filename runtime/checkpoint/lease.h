#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "utils/unique_fd.h"

namespace braid {

// Keeps a checkpoint's readers and its run's pruning apart. It is the kernel's reader-writer lock
// on the manifest, so it writes nothing, and ends with its last copy or with its process. On a file
// system without locks every lease is granted.
class CheckpointLease {
 public:
  // Absent if the checkpoint is being pruned, or is gone.
  static std::optional<CheckpointLease> to_read(const std::filesystem::path& checkpoint);

  // Absent while any process has one to read.
  static std::optional<CheckpointLease> to_prune(const std::filesystem::path& checkpoint);

 private:
  static std::optional<CheckpointLease> take(const std::filesystem::path& checkpoint,
                                             bool is_exclusive);

  std::shared_ptr<const UniqueFd> manifest_;
};

}  // namespace braid
