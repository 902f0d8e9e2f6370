#pragma once

#include <cstdint>

#include "runtime/health/statistics.h"
#include "runtime/health/timing.h"

namespace braid {

// The least excess that counts as slow, however low the noise.
struct Threshold {
  double relative;  // the greater of these two applies
  double seconds;

  // A relative excess below this may be machine jitter, and must persist to count.
  double doubtful_under = 0;
  double seconds_since_last = 0;  // wall time since the last analysis
};

struct Finding {
  double expected = 0;  // seconds per step
  double excess = 0;
  bool slow = false;
  bool suspect = false;  // slow lately, if not yet for long enough
  bool against_baseline = false;
};

// Decides whether one series is slow, with hysteresis: it turns slow when both halves of its
// TimingWindow exceed the limit, and recovers below half of the limit.
class SlowdownTracker {
 public:
  void add(double value, double expected) { window_.add(value, expected); }
  const TimingWindow& window() const { return window_; }

  // `noise` is the standard error of the window's excess, in seconds.
  Finding analyze(Threshold threshold, double noise);

 private:
  TimingWindow window_;
  double lost_seconds_ = 0;  // since it became suspect
  bool slow_ = false;
};

// Outlier detection among units (ranks or links) that are timed at every step.
//
// A unit is compared with its peer group, step by step. Each group is also compared with its own
// baseline, corrected for any slowdown of the other groups. So groups may do unequal work, and a
// group of one, or one that is slow as a whole, is still caught.
class PeerComparison {
 public:
  enum class With : uint8_t { peers, peers_and_baseline };

  // Each unit's peer group id.
  explicit PeerComparison(std::span<const uint64_t> groups, With with = With::peers_and_baseline);

  // One sample, by unit. Returns each unit's excess over its expected time.
  std::vector<double> add(std::span<const double> seconds);

  // By unit.
  std::vector<Finding> analyze(Threshold threshold);

 private:
  struct PeerGroup {
    std::vector<size_t> units;
    Baseline baseline;
    SlowdownTracker tracker;
  };

  void add_against_baselines(std::span<const double> medians);
  void compare_with_peers(const PeerGroup& group, Threshold threshold,
                          std::vector<Finding>& findings);
  static Finding compare_with_baseline(PeerGroup& group, Threshold threshold, double variation);

  With with_;
  std::vector<PeerGroup> groups_;
  std::vector<SlowdownTracker> among_peers_;  // by unit
};

struct ExpertFinding {
  Finding time;
  double load = 1;       // recent tokens over an even share
  bool popular = false;  // slower because of more tokens
  bool slow = false;     // slower per token too
};

// Tells MoE load imbalance from slow hardware. Total expert time would blame the hardware for the
// routing, and time per token would blame lightly loaded ranks for their fixed costs, so both are
// compared. There is no baseline, since routing changes during training.
class ExpertComparison {
 public:
  explicit ExpertComparison(std::span<const uint64_t> groups);

  // One sample, by rank. Returns the excesses that load does not explain.
  std::vector<double> add(std::span<const Timing> timings);

  // By rank.
  std::vector<ExpertFinding> analyze(Threshold threshold);

 private:
  std::vector<uint64_t> groups_;
  PeerComparison time_;
  PeerComparison time_at_even_load_;
  std::vector<TimingWindow> loads_;
};

// Detects CPU contention: affinity sets with more run-queue delay per compute than their peers, as
// on one busy host. Ranks that share a set share a finding, since the scheduler picks which one
// waits. Sets are peers if they run the same work, since their own threads load them too.
class CpuSetComparison {
 public:
  explicit CpuSetComparison(const Roster& roster);

  // One sample, by rank.
  void add(std::span<const Timing> timings);

  // By rank. Times are what the job's mean compute would take on the rank's set.
  std::vector<Finding> analyze(Threshold threshold);

 private:
  std::vector<size_t> sets_;  // by rank, numbered from 0
  size_t count_;
  PeerComparison comparison_;
};

}  // namespace braid
