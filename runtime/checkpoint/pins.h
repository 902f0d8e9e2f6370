#pragma once

#include <map>
#include <optional>
#include <set>

#include "runtime/checkpoint/run_handle.h"

namespace braid {

// Protects rollback checkpoints, as before a loss spike, from pruning by a marker file in each.
// Only for the holder of the run's lock, and only while no save is running.
class CheckpointPins {
 public:
  explicit CheckpointPins(RunHandle run) : run_(std::move(run)) {}

  // Pins the newest intact checkpoint before each of `steps`, and drops its other pins.
  void keep_before(const std::set<int64_t>& steps);

  // The user-facing path of the checkpoint pinned for `step`, which is one of `steps`.
  std::optional<std::filesystem::path> before(int64_t step) const;

 private:
  std::optional<int64_t> pin_before(int64_t step) const;

  RunHandle run_;
  std::map<int64_t, std::optional<int64_t>> pinned_;  // step -> pinned checkpoint's step
};

}  // namespace braid
