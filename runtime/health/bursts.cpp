#include "runtime/health/bursts.h"

#include <algorithm>

namespace braid {
namespace {

// Pauses are remembered for the longer of these.
constexpr size_t kPauseSamples = 60;
constexpr double kPauseSeconds = 3;

constexpr size_t kLeastPauseSamples = 8;
constexpr size_t kRecentPauseSamples = 20;
constexpr int64_t kStallSamples = 300;
constexpr size_t kLeastStalls = 3;

}  // namespace

void PausedShare::add(double paused_seconds, double whole_seconds) {
  samples_.push_back({std::max(paused_seconds, 0.0), whole_seconds});
  seconds_ += whole_seconds;
  while (samples_.size() > kPauseSamples && seconds_ - samples_.front().whole > kPauseSeconds) {
    seconds_ -= samples_.front().whole;
    samples_.pop_front();
  }
}

double PausedShare::repeated() const {
  if (samples_.size() < kLeastPauseSamples) return 0;
  double paused = 0;
  for (const Sample& sample : samples_) paused += sample.paused;
  const Sample longest = std::ranges::max(samples_, {}, &Sample::paused);
  return (paused - longest.paused) / (seconds_ - longest.whole);
}

double PausedShare::recent() const {
  Sample sum{0, 0};
  for (size_t i = samples_.size() - std::min(samples_.size(), kRecentPauseSamples);
       i < samples_.size(); ++i) {
    sum = {sum.paused + samples_[i].paused, sum.whole + samples_[i].whole};
  }
  return sum.whole > 0 ? sum.paused / sum.whole : 0;
}

void StalledShare::add(double stalled_seconds, double whole_seconds) {
  if (stalled_seconds > 0) {
    if (stalls_.empty() || stalls_.back().last_sample != samples_ - 1)
      stalls_.push_back({0, seconds_, 0});
    stalls_.back().last_sample = samples_;
    stalls_.back().seconds += stalled_seconds;
  }
  ++samples_;
  seconds_ += whole_seconds;
  if (!stalls_.empty() && stalls_.front().last_sample < samples_ - kStallSamples)
    stalls_.pop_front();
}

double StalledShare::repeated() const {
  if (stalls_.size() < kLeastStalls) return 0;
  double stalled = 0;
  for (const Stall& stall : stalls_) stalled += stall.seconds;
  const double longest = std::ranges::max(stalls_, {}, &Stall::seconds).seconds;
  return (stalled - longest) / (seconds_ - stalls_.front().start - longest);
}

}  // namespace braid
