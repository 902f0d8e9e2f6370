#pragma once

#include <cstdint>
#include <deque>

// Time lost in bursts, which a Trend would take for outliers. These look further back, and leave
// out only the longest burst, since one alone says nothing of the rank.
namespace braid {

// The share of its time for which a rank has lately been paused more than the others.
class PauseFraction {
 public:
  void add(double paused_seconds, double wall_seconds);
  double repeated() const;

  // Of the latest few samples, with the longest pause.
  double recent() const;

 private:
  struct Sample {
    double paused;
    double wall;
  };

  std::deque<Sample> samples_;
  double seconds_ = 0;
};

// The share of its time that a rank has lately lost to stalls that come again and again.
class StallFraction {
 public:
  // `stalled_seconds` is zero for an ordinary sample. Stalls in a row count as one.
  void add(double stalled_seconds, double wall_seconds);
  void forget() { stalls_.clear(); }

  // Zero unless there have been three.
  double repeated() const;

 private:
  struct Stall {
    int64_t last_sample;
    double start;  // in `seconds_`
    double seconds;
  };

  std::deque<Stall> stalls_;
  int64_t samples_ = 0;
  double seconds_ = 0;
};

}  // namespace braid
