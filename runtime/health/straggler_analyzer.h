#pragma once

#include "runtime/health/link_monitor.h"
#include "runtime/health/outer_sync_monitor.h"
#include "runtime/health/rank_monitor.h"
#include "runtime/health/step_time_monitor.h"

namespace braid {

// Turns all ranks' timings into a straggler Verdict, on rank 0. No clocks, no communication.
class StragglerAnalyzer {
 public:
  explicit StragglerAnalyzer(const Roster& roster);

  // `reports` are by rank, and continue those of the last call.
  Verdict analyze(std::span<const RankReport> reports);

 private:
  // Whether each rank has its own GPU and is GPU-bound, so that timings are stable.
  bool is_steady() const { return has_own_gpus_ && !is_host_bound_; }

  void take_sample(std::span<const RankReport> reports, size_t index);
  void compare(std::span<const Timing> timings);
  void blame_links(Threshold threshold, std::vector<double>& delays,
                   std::vector<RankVerdict>& ranks);

  bool has_own_gpus_;
  bool is_host_bound_ = false;
  int64_t samples_ = 0;
  std::vector<Timing> merged_;  // by rank: steps that do not yet make a sample
  PeerComparison compute_;      // excluding experts, whose time depends on routing
  ExpertComparison experts_;
  PeerComparison loading_;
  CpuSetComparison cpu_sets_;
  std::vector<RankMonitor> ranks_;
  LinkMonitor links_;
  StepTimeMonitor step_time_;
  OuterSyncMonitor outer_syncs_;
};

}  // namespace braid
