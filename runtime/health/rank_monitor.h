#pragma once

#include <algorithm>

#include "runtime/health/bursts.h"
#include "runtime/health/peer_comparison.h"
#include "runtime/health/verdict.h"

namespace braid {

// What is remembered of one rank besides its trends, and the weighing of all of it into a cause.
class RankMonitor {
 public:
  // One sample's seconds a step, beyond what was expected.
  struct Excess {
    double compute;
    double loading;
    double paused;
    double threads_queued;  // of which none is expected
  };
  struct Evidence {
    Finding compute;  // other than the experts'
    ExpertFinding experts;
    Finding loading;
    Finding cpu_set;
    double least_stalled_share;
    double peers_clock_mhz;

    // A rank that is slow elsewhere gets no credit for idle experts.
    double work_excess() const { return compute.excess + std::max(experts.time.excess, 0.0); }
  };

  void add(const Excess& excess, const Timing& sample, double usual_step_seconds);

  // Fills in the slowdown and the diagnosis, if there is one.
  void analyze(const Evidence& evidence, RankVerdict& rank);

  // The seconds a step that it has lately cost, named or not.
  double delay(const Evidence& evidence, const RankVerdict& rank, double step_seconds) const;

  // The seconds a step for which its threads have lately waited for cores.
  double threads_queued() const { return threads_queued_.newer_excess(); }

 private:
  std::optional<Diagnosis> diagnose_trends(const Evidence& evidence, const RankVerdict& rank) const;
  std::optional<std::string> gpu_throttling(const RankVerdict& rank, double peers_mhz) const;

  PauseFraction paused_;
  StallFraction stalled_;
  TimingWindow threads_queued_;
  Cause stall_cause_ = Cause::compute;  // of the latest
  bool is_paused_ = false;
  bool is_stalling_ = false;
  std::optional<double> healthy_clock_mhz_;
};

// "loading takes 31.0 ms a step, against 1.0 ms for its peers".
std::string comparison_text(const std::string& what, const Finding& finding);

}  // namespace braid
