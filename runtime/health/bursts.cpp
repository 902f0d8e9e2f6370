#include "runtime/health/bursts.h"

#include <algorithm>

namespace braid {
namespace {

// The pause window is the longer of these.
constexpr size_t kPauseSamples = 60;
constexpr double kPauseSeconds = 3;

constexpr size_t kMinPauseSamples = 8;
constexpr size_t kRecentPauseSamples = 20;
constexpr int64_t kStallSamples = 300;
constexpr size_t kMinStalls = 3;

}  // namespace

void PauseFraction::add(double paused_seconds, double wall_seconds) {
  samples_.push_back({std::max(paused_seconds, 0.0), wall_seconds});
  seconds_ += wall_seconds;
  while (samples_.size() > kPauseSamples && seconds_ - samples_.front().wall > kPauseSeconds) {
    seconds_ -= samples_.front().wall;
    samples_.pop_front();
  }
}

double PauseFraction::repeated() const {
  if (samples_.size() < kMinPauseSamples) return 0;
  double paused = 0;
  for (const Sample& sample : samples_) paused += sample.paused;
  const Sample longest = std::ranges::max(samples_, {}, &Sample::paused);
  return (paused - longest.paused) / (seconds_ - longest.wall);
}

double PauseFraction::recent() const {
  Sample sum{0, 0};
  for (size_t i = samples_.size() - std::min(samples_.size(), kRecentPauseSamples);
       i < samples_.size(); ++i) {
    sum = {sum.paused + samples_[i].paused, sum.wall + samples_[i].wall};
  }
  return sum.wall > 0 ? sum.paused / sum.wall : 0;
}

void StallFraction::add(double stalled_seconds, double wall_seconds) {
  if (stalled_seconds > 0) {
    if (stalls_.empty() || stalls_.back().last_sample != samples_ - 1)
      stalls_.push_back({0, seconds_, 0});
    stalls_.back().last_sample = samples_;
    stalls_.back().seconds += stalled_seconds;
  }
  ++samples_;
  seconds_ += wall_seconds;
  if (!stalls_.empty() && stalls_.front().last_sample < samples_ - kStallSamples)
    stalls_.pop_front();
}

double StallFraction::repeated() const {
  if (stalls_.size() < kMinStalls) return 0;
  double stalled = 0;
  for (const Stall& stall : stalls_) stalled += stall.seconds;
  const double longest = std::ranges::max(stalls_, {}, &Stall::seconds).seconds;
  return (stalled - longest) / (seconds_ - stalls_.front().start - longest);
}

}  // namespace braid
