#pragma once

#include "runtime/health/verdict.h"

namespace braid {

// Detects slow outer syncs, against their own history. They are too rare to show in step times, and
// are all that a slow link between islands affects.
class OuterSyncMonitor {
 public:
  explicit OuterSyncMonitor(const Roster& roster)
      : topology_(roster.topology),
        cause_(roster.has_network() ? Cause::network : Cause::throttling) {}

  // `reports` are by rank. `least_excess` is relative to the median sync.
  std::optional<JobSlowdown> analyze(std::span<const RankReport> reports, double least_excess);

 private:
  Topology topology_;
  Cause cause_;
  std::vector<double> usual_;  // seconds of the latest healthy syncs
  int slow_in_a_row_ = 0;
  std::optional<JobSlowdown> found_;
};

}  // namespace braid
