#include "runtime/health/spike_detector.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "runtime/health/statistics.h"

namespace braid {
namespace {

constexpr size_t kLossesKept = 50;
constexpr size_t kMinLosses = 12;
constexpr ptrdiff_t kLossesForLevel = 7;

// A spike exceeds all three: a multiple of usual_change(), a share of the loss, and nats.
constexpr double kUsualChanges = 10;
constexpr double kMinRiseShare = 0.1;
constexpr double kMinRise = 0.2;

}  // namespace

double usual_change(const std::deque<double>& losses) {
  std::vector<double> changes(losses.size() - 1);
  for (size_t i = 0; i < changes.size(); ++i) changes[i] = std::abs(losses[i + 1] - losses[i]);
  return low_median(changes);
}

SpikeDetector::SpikeDetector(const std::vector<double>& past) {
  for (const double loss : past) remember(loss);
}

void SpikeDetector::remember(double loss) {
  if (std::isfinite(loss)) losses_.push_back(loss);
  if (losses_.size() > kLossesKept) losses_.pop_front();
}

std::optional<Spike> SpikeDetector::add(int64_t step, double loss) {
  if (!std::isfinite(loss)) return {};
  if (losses_.size() >= kMinLosses) {
    const double level = low_median(std::vector(losses_.end() - kLossesForLevel, losses_.end()));
    const double rise =
        std::max({kUsualChanges * usual_change(losses_), kMinRiseShare * level, kMinRise});
    if (loss > level + rise) {
      Spike& spike = under_way_ ? *under_way_ : under_way_.emplace(Spike{.usual = level});
      spike.steps.push_back(step);
      spike.peak = std::max(spike.peak, loss);
      if (spike.steps.size() < kLongestSpike) return {};
      losses_.clear();  // the level has changed
    }
  }
  remember(loss);
  return std::exchange(under_way_, {});
}

}  // namespace braid
