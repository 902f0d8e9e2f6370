#pragma once

#include "runtime/health/comparison.h"
#include "runtime/health/verdict.h"

namespace braid {

// Compares the whole job's steps with its own past.
class JobPace {
 public:
  explicit JobPace(const Roster& roster)
      : expert_ranks_(roster.topology.expert), has_network_(roster.has_network()) {}

  // One sample, by rank.
  void add(std::span<const Timing> timings);

  // `ranks` are the same report's. `largest_delay` is the most seconds a step that any one of
  // them costs, which may explain the job's pace.
  std::optional<JobSlowdown> judge(Bar bar, std::span<const RankVerdict> ranks,
                                   double largest_delay);

  // Lately.
  double step_seconds() const;

 private:
  // The typical rank's seconds a step, or the greatest.
  struct Series {
    double Timing::* field;
    bool is_of_greatest = false;
    Past past;
    Standing standing;

    double excess() const { return standing.trend().newer_excess(); }
  };

  std::array<Series*, 6> all() {
    return {&whole_, &compute_, &surplus_, &loading_, &paused_, &queued_};
  }
  bool lacks_cores() const;
  Cause cause(std::span<const RankVerdict> ranks) const;

  int expert_ranks_;  // in a group
  bool has_network_;
  Series whole_{&Timing::whole};
  Series compute_{&Timing::compute};
  Series surplus_{&Timing::expert_surplus};
  Series loading_{&Timing::loading};
  Series paused_{&Timing::paused};
  Series queued_{&Timing::threads_queued, /*is_of_greatest=*/true};  // all wait for that rank
  int64_t samples_unexplained_ = 0;
  bool reported_ = false;
};

}  // namespace braid
