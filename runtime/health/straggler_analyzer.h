#pragma once

#include "runtime/health/link_monitor.h"
#include "runtime/health/outer_sync_monitor.h"
#include "runtime/health/rank_monitor.h"
#include "runtime/health/step_time_monitor.h"

namespace braid {

// Turns all ranks' reports into a verdict. It reads no clock and calls no rank.
class StragglerAnalyzer {
 public:
  explicit StragglerAnalyzer(const Roster& roster);

  // `reports` are by rank, and follow on from those of the call before.
  Verdict analyze(std::span<const RankReport> reports);

 private:
  // Whether the times are those of GPUs that each rank has to itself, and keeps busy.
  bool is_steady() const { return has_own_gpus_ && !is_host_bound_; }

  void take_sample(std::span<const RankReport> reports, size_t index);
  void compare(std::span<const Timing> timings);
  void blame_links(Threshold threshold, std::vector<double>& delays,
                   std::vector<RankVerdict>& ranks);

  bool has_own_gpus_;
  bool is_host_bound_ = false;
  int64_t samples_ = 0;
  std::vector<Timing> merged_;  // by rank: steps that do not yet make a sample
  PeerComparison compute_;      // other than the experts', which depends on the router
  ExpertComparison experts_;
  PeerComparison loading_;
  CpuSetComparison cpu_sets_;
  std::vector<RankMonitor> ranks_;
  LinkMonitor links_;
  StepTimeMonitor step_time_;
  OuterSyncMonitor outer_syncs_;
};

}  // namespace braid
