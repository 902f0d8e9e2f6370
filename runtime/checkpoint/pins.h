#pragma once

#include <map>
#include <optional>
#include <set>

#include "runtime/checkpoint/run_handle.h"

namespace braid {

// Keeps the checkpoints that a user may want to roll back to from being pruned, by a file in each.
// For the holder of the run's lock, and only while no save is under way.
class CheckpointPins {
 public:
  explicit CheckpointPins(RunHandle run) : run_(std::move(run)) {}

  // Pins the newest intact checkpoint before each of `steps`, and releases those that it had pinned
  // for others.
  void keep_before(const std::set<int64_t>& steps);

  // For one of those steps: that checkpoint, as people know it, if there is one.
  std::optional<std::filesystem::path> before(int64_t step) const;

 private:
  std::optional<int64_t> pin_before(int64_t step) const;

  RunHandle run_;
  std::map<int64_t, std::optional<int64_t>> pinned_;  // the checkpoint's step, by the one after it
};

}  // namespace braid
