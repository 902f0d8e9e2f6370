#pragma once

#include "runtime/health/job_pace.h"
#include "runtime/health/links.h"
#include "runtime/health/meeting_pace.h"
#include "runtime/health/rank_record.h"

namespace braid {

// Turns all ranks' reports into a verdict. It reads no clock and calls no rank.
class Judge {
 public:
  explicit Judge(const Roster& roster);

  // `reports` are by rank, and follow on from those of the call before.
  Verdict judge(std::span<const RankReport> reports);

 private:
  // Whether the times are those of GPUs that each rank has to itself, and keeps busy.
  bool is_steady() const { return has_own_gpus_ && !is_host_bound_; }

  void take_sample(std::span<const RankReport> reports, size_t index);
  void compare(std::span<const Timing> timings);
  void blame_links(Bar bar, std::vector<double>& delays, std::vector<RankVerdict>& ranks);

  bool has_own_gpus_;
  bool is_host_bound_ = false;
  int64_t samples_ = 0;
  std::vector<Timing> joined_;  // by rank: steps that do not yet make a sample
  Comparison compute_;          // other than the experts', which depends on the router
  ExpertComparison experts_;
  Comparison loading_;
  CpuSetComparison cpu_sets_;
  std::vector<RankRecord> records_;
  Links links_;
  JobPace pace_;
  MeetingPace meetings_;
};

}  // namespace braid
