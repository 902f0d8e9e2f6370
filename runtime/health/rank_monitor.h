#pragma once

#include <algorithm>

#include "runtime/health/bursts.h"
#include "runtime/health/peer_comparison.h"
#include "runtime/health/verdict.h"

namespace braid {

// Tracks one rank's pauses, stalls and GPU clock, and combines all findings into a straggler cause.
class RankMonitor {
 public:
  // One sample's seconds per step, beyond the expected.
  struct Excess {
    double compute;
    double loading;
    double paused;
    double threads_queued;  // expected to be 0
  };
  struct Evidence {
    Finding compute;  // excluding experts
    ExpertFinding experts;
    Finding loading;
    Finding cpu_set;
    double least_stalled_share;
    double peers_clock_mhz;

    // A rank that is slow elsewhere gets no credit for idle experts.
    double work_excess() const { return compute.excess + std::max(experts.time.excess, 0.0); }
  };

  void add(const Excess& excess, const Timing& sample, double usual_step_seconds);

  // Sets `rank.slowdown` and, for a straggler, `rank.diagnosis`.
  void analyze(const Evidence& evidence, RankVerdict& rank);

  // Recent seconds per step that the rank costs, straggler or not.
  double delay(const Evidence& evidence, const RankVerdict& rank, double step_seconds) const;

  // Recent run-queue delay, in seconds per step.
  double threads_queued() const { return threads_queued_.newer_excess(); }

 private:
  std::optional<Diagnosis> diagnose_trends(const Evidence& evidence, const RankVerdict& rank) const;
  std::optional<std::string> gpu_throttling(const RankVerdict& rank, double peers_mhz) const;

  PauseFraction paused_;
  StallFraction stalled_;
  TimingWindow threads_queued_;
  Cause stall_cause_ = Cause::compute;  // of the latest stall
  bool is_paused_ = false;
  bool is_stalling_ = false;
  std::optional<double> healthy_clock_mhz_;
};

// "loading takes 31.0 ms a step, against 1.0 ms for its peers".
std::string comparison_text(const std::string& what, const Finding& finding);

}  // namespace braid
