#pragma once

#include <cstdint>
#include <deque>

// Time lost to intermittent pauses and stalls, which a TimingWindow would trim as outliers. These
// look further back, and drop only the longest burst, which may be a one-off.
namespace braid {

// The fraction of recent time for which a rank was paused, beyond the median rank.
class PauseFraction {
 public:
  void add(double paused_seconds, double wall_seconds);
  double repeated() const;

  // Over the last few samples, longest pause included.
  double recent() const;

 private:
  struct Sample {
    double paused;
    double wall;
  };

  std::deque<Sample> samples_;
  double seconds_ = 0;
};

// The fraction of recent time that a rank lost to recurring stalls.
class StallFraction {
 public:
  // `stalled_seconds` is zero for an ordinary sample. Stalls in a row count as one.
  void add(double stalled_seconds, double wall_seconds);
  void forget() { stalls_.clear(); }

  // Zero until there are three stalls.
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
