#pragma once

#include "runtime/health/job_pace.h"
#include "runtime/health/links.h"

namespace braid {

// Turns all ranks' reports into a verdict. It reads no clock and calls no rank.
class Judge {
 public:
  explicit Judge(const Roster& roster);

  // `reports` are by rank, and follow on from those of the call before.
  Verdict judge(std::span<const RankReport> reports);

 private:
  // What speaks against one rank.
  struct Evidence {
    Finding compute;
    Finding loading;
    double paused;  // a share of its time; zero if too little to matter
    double usual_clock_mhz;
  };

  void take_sample(std::span<const RankReport> reports, size_t index);
  void compare(std::span<const Timing> timings);
  double lasting_pauses(size_t rank);
  static void diagnose(const Evidence& evidence, RankVerdict& rank);
  void blame_links(Bar bar, const std::vector<bool>& excused, std::vector<RankVerdict>& ranks);

  bool on_gpus_;
  int64_t samples_ = 0;
  std::vector<Timing> joined_;  // by rank: steps that do not yet make a sample
  Comparison compute_;
  Comparison loading_;
  std::vector<PausedShare> paused_;
  std::vector<bool> is_paused_;
  Links links_;
  JobPace pace_;
};

}  // namespace braid
