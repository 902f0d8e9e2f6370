#pragma once

#include <cstdint>

#include "runtime/health/statistics.h"
#include "runtime/health/timing.h"

namespace braid {

// What it takes to be slow, however steady the timings.
struct Bar {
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
  bool against_past = false;
};

// One series' standing. It is slow once it has passed its limit in both halves of a Trend, and
// stays so until it is under half of that, so that a series near the limit is not named again and
// again.
class Standing {
 public:
  void add(double value, double expected) { trend_.add(value, expected); }
  const Trend& trend() const { return trend_; }

  // `noise` is the standard error of the trend's excess, in seconds.
  Finding judge(Bar bar, double noise);

 private:
  Trend trend_;
  double lost_seconds_ = 0;  // since it became suspect
  bool slow_ = false;
};

// Finds the slow ones among units, such as ranks or links, that are each timed at every step.
//
// A unit is compared with the others of its kind, step by step. Each kind is also compared with its
// own past, allowing for what has slowed the other kinds too. So kinds may differ as much as they
// like, and a kind of one, or one that is slow as a whole, is still found.
class Comparison {
 public:
  enum class With : uint8_t { peers, peers_and_past };

  // By unit. Equal numbers are one kind.
  explicit Comparison(std::span<const uint64_t> kinds, With with = With::peers_and_past);

  // One sample, by unit. Returns by how much each is over what was expected.
  std::vector<double> add(std::span<const double> seconds);

  // By unit.
  std::vector<Finding> judge(Bar bar);

 private:
  struct Kind {
    std::vector<size_t> units;
    Past past;
    Standing standing;
  };

  void add_against_pasts(std::span<const double> medians);
  void judge_among_peers(const Kind& kind, Bar bar, std::vector<Finding>& findings);
  static Finding judge_against_past(Kind& kind, Bar bar, double variation);

  With with_;
  std::vector<Kind> kinds_;
  std::vector<Standing> among_peers_;  // by unit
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
  explicit ExpertComparison(std::span<const uint64_t> kinds);

  // One sample, by rank. Returns the excesses that load does not explain.
  std::vector<double> add(std::span<const Timing> timings);

  // By rank.
  std::vector<ExpertFinding> judge(Bar bar);

 private:
  std::vector<uint64_t> kinds_;
  Comparison time_;
  Comparison time_at_even_load_;
  std::vector<Trend> loads_;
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
  std::vector<Finding> judge(Bar bar);

 private:
  std::vector<size_t> sets_;  // by rank, numbered from 0
  size_t count_;
  Comparison comparison_;
};

}  // namespace braid
