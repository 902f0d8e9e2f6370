#pragma once

#include "runtime/health/verdict.h"

namespace braid {

// Compares the islands' meetings with their own past. They are too rare to show in the steps'
// trends, and are all that a slow link between islands can slow.
class OuterSyncMonitor {
 public:
  explicit OuterSyncMonitor(const Roster& roster)
      : topology_(roster.topology),
        cause_(roster.has_network() ? Cause::network : Cause::throttling) {}

  // `reports` are by rank. `least_excess` is relative to a usual meeting.
  std::optional<JobSlowdown> analyze(std::span<const RankReport> reports, double least_excess);

 private:
  Topology topology_;
  Cause cause_;
  std::vector<double> usual_;  // the seconds of the latest that were not slow
  int slow_in_a_row_ = 0;
  std::optional<JobSlowdown> found_;
};

}  // namespace braid
