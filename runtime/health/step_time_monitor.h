#pragma once

#include "runtime/health/peer_comparison.h"
#include "runtime/health/verdict.h"

namespace braid {

// Detects a job-wide slowdown, by comparing step time with its baseline.
class StepTimeMonitor {
 public:
  explicit StepTimeMonitor(const Roster& roster)
      : expert_ranks_(roster.topology.expert), has_network_(roster.has_network()) {}

  // One sample, by rank.
  void add(std::span<const Timing> timings);

  // `ranks` are from the same report. `largest_delay` is the most seconds per step that any one
  // rank costs, which may explain the slowdown.
  std::optional<JobSlowdown> analyze(Threshold threshold, std::span<const RankVerdict> ranks,
                                     double largest_delay);

  // The recent mean.
  double step_seconds() const;

 private:
  // One field's seconds per step: the median over ranks, or the max.
  struct Series {
    double Timing::* field;
    bool uses_max = false;
    Baseline baseline;
    SlowdownTracker tracker;

    double excess() const { return tracker.window().newer_excess(); }
  };

  std::array<Series*, 6> all() {
    return {&wall_, &compute_, &surplus_, &loading_, &paused_, &queued_};
  }
  Cause cause(std::span<const RankVerdict> ranks) const;

  int expert_ranks_;  // the EP size
  bool has_network_;
  Series wall_{&Timing::wall};
  Series compute_{&Timing::compute};
  Series surplus_{&Timing::expert_surplus};
  Series loading_{&Timing::loading};
  Series paused_{&Timing::paused};
  Series queued_{&Timing::threads_queued, /*uses_max=*/true};  // all wait for that rank
  int64_t samples_unexplained_ = 0;
  bool reported_ = false;
};

}  // namespace braid
