#pragma once

#include <cstdint>

#include "runtime/health/statistics.h"
#include "runtime/health/timing.h"

namespace braid {

// What it takes to be slow, however steady the timings.
struct Threshold {
  double relative;  // the least excess is the greater of these two
  double seconds;

  // A relative excess under this may be the machine's own wandering, and must first last for long.
  double doubtful_under = 0;
  double seconds_since_last = 0;  // of the job, since the judging before
};

struct Finding {
  double expected = 0;  // seconds a step
  double excess = 0;
  bool slow = false;
  bool suspect = false;  // slow lately, if not yet for long enough
  bool against_baseline = false;
};

// One series' standing. It is slow once it has passed its limit in both halves of a Trend, and
// stays so until it is under half of that, so that a series near the limit is not named again and
// again.
class SlowdownTracker {
 public:
  void add(double value, double expected) { window_.add(value, expected); }
  const TimingWindow& window() const { return window_; }

  // `noise` is the standard error of the trend's excess, in seconds.
  Finding analyze(Threshold threshold, double noise);

 private:
  TimingWindow window_;
  double lost_seconds_ = 0;  // since it became suspect
  bool slow_ = false;
};

// Finds the slow ones among units, such as ranks or links, that are each timed at every step.
//
// A unit is compared with the others of its kind, step by step. Each kind is also compared with its
// own past, allowing for what has slowed the other kinds too. So kinds may differ as much as they
// like, and a kind of one, or one that is slow as a whole, is still found.
class PeerComparison {
 public:
  enum class With : uint8_t { peers, peers_and_baseline };

  // By unit. Equal numbers are one kind.
  explicit PeerComparison(std::span<const uint64_t> groups, With with = With::peers_and_baseline);

  // One sample, by unit. Returns by how much each is over what was expected.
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
  double load = 1;       // lately
  bool popular = false;  // they take longer, for having more tokens
  bool slow = false;     // they take longer, and for each token too
};

// Says why a rank's experts take longer than its peers'. Their time alone would blame the hardware
// for the router's choices, and their time for each token would blame those with few tokens, whose
// fixed costs are as high. No past is of use, since routing changes as the model learns.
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

// Finds the CPU sets whose ranks wait for a core for more of their compute than the others' do, as
// on one busy host of several. Ranks that share a set stand or fall together: which of them waits
// is the scheduler's choice, and says nothing of the rank. Sets are peers if they hold the same
// work, since a set's own ranks and threads keep it busy too.
class CpuSetComparison {
 public:
  explicit CpuSetComparison(const Roster& roster);

  // One sample, by rank.
  void add(std::span<const Timing> timings);

  // By rank. The times are those that the job's mean compute would take on its set.
  std::vector<Finding> analyze(Threshold threshold);

 private:
  std::vector<size_t> sets_;  // by rank, numbered from 0
  size_t count_;
  PeerComparison comparison_;
};

}  // namespace braid
