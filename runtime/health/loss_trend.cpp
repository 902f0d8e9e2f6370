#include "runtime/health/loss_trend.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "runtime/health/spike_detector.h"
#include "runtime/health/statistics.h"

namespace braid {
namespace {

constexpr size_t kLossesForNoise = 50;
constexpr size_t kLossesForTrend = 8;
constexpr ptrdiff_t kWindow = 16;
constexpr double kLeastNoise = 0.01;  // nats
constexpr double kTailAllowance = 1.5;
constexpr size_t kMostBlocks = 256;

// These are in units of the noise. The cap on one step's evidence keeps a short spike from counting
// as a divergence, and a jump dates a rise better than the little evidence before it does.
constexpr double kWarySlack = 0.75;
constexpr double kKeenSlack = 0.25;
constexpr double kStartSlack = 0.5;
constexpr double kMostFromOneStep = 3;
constexpr double kJump = 10;
constexpr double kEvidenceToSuspect = 5;
constexpr double kKeenEvidenceToSuspect = 8;
constexpr double kEvidenceToConclude = 15;
constexpr double kEvidenceToConfirm = 45;

// A rise that follows another within this many steps is the same one.
constexpr int64_t kStepsBetweenDivergences = 500;
constexpr size_t kMostConfirmed = 3;

}  // namespace

void LossTrend::Cusum::add(int64_t step, double excess, double usual, double enough_to_suspect) {
  evidence += std::min(excess, kMostFromOneStep);
  if (evidence <= 0) {
    *this = {};
    return;
  }
  // A step's loss is that of the weights which the step before has left.
  if (!rise) rise = {step, usual, {step - 1}};
  if (is_suspect || evidence < enough_to_suspect) return;
  is_suspect = true;
  rise->good_before.push_back(step);
}

void LossTrend::add(int64_t step, double loss) {
  if (!std::isfinite(loss) || loss == 0) return;  // skipped, or every token was masked
  step_ = step;
  fit(losses_.size() >= kLossesForTrend ? weigh(step, loss) : loss);
  losses_.push_back(loss);
  if (losses_.size() > kLossesForNoise) losses_.pop_front();
  if (losses_.size() == kLossesForTrend)
    first_mean_ = std::reduce(losses_.begin(), losses_.end()) / kLossesForTrend;
  if (std::ssize(losses_) >= kWindow) {
    lowest_mean_ =
        std::min(lowest_mean_, std::reduce(losses_.end() - kWindow, losses_.end()) / kWindow);
  }
  if (wary_.evidence >= kEvidenceToConfirm) confirm();
  std::erase_if(confirmed_, [&](const Divergence& one) { return level() <= one.usual; });
}

// Returns the loss, cut to what the trend may learn from it.
double LossTrend::weigh(int64_t step, double loss) {
  const double noise = usual_noise();
  // The regression follows a slow rise half of the way, and one from the first steps all of it.
  const double start = first_mean_ + kStartSlack * noise;
  const double usual = std::min(trend(), start);
  const double excess = (loss - usual) / noise;
  if (!wary_.rise) is_sudden_ = false;
  if (excess > kJump && !wary_.is_suspect && !std::exchange(is_sudden_, true)) wary_ = {};
  wary_.add(step, excess - kWarySlack, usual, kEvidenceToSuspect);
  const double best = std::min(lowest_level(noise), start);
  keen_.add(step, (loss - best) / noise - kKeenSlack, best, kKeenEvidenceToSuspect);
  return std::min(loss, trend() + kMostFromOneStep * noise);
}

// The lowest of n means lies about sqrt(2 ln n) standard errors below the truth, if the noise is
// normal. A loss has heavier tails.
double LossTrend::lowest_level(double noise) const {
  const double windows = 1 + static_cast<double>(step_) / kWindow;
  return lowest_mean_ + kTailAllowance * noise * std::sqrt(2 * std::log(windows) / kWindow);
}

// Pools adjacent violators.
void LossTrend::fit(double loss) {
  Block last{loss, 1};
  while (!blocks_.empty() && blocks_.back().sum / blocks_.back().count <= last.sum / last.count) {
    last = {last.sum + blocks_.back().sum, last.count + blocks_.back().count};
    blocks_.pop_back();
  }
  blocks_.push_back(last);
  if (blocks_.size() > kMostBlocks) blocks_.pop_front();
}

double LossTrend::usual_noise() const { return std::max(usual_change(losses_), kLeastNoise); }

// The last block alone may be one lucky batch.
double LossTrend::trend() const {
  Block tail{};
  for (auto block = blocks_.rbegin(); block != blocks_.rend() && tail.count < kLossesForTrend;
       ++block) {
    tail = {tail.sum + block->sum, tail.count + block->count};
  }
  return tail.sum / tail.count;
}

double LossTrend::level() const {
  return low_median({losses_.end() - std::min(std::ssize(losses_), kWindow), losses_.end()});
}

std::optional<Divergence> LossTrend::suspicion() const {
  if (!keen_.is_suspect || !keen_.rise) return wary_.is_suspect ? wary_.rise : std::nullopt;
  if (!wary_.is_suspect || !wary_.rise) return keen_.rise;
  if (keen_.rise->good_before.back() > wary_.rise->step) return wary_.rise;
  Divergence rise = is_sudden_ ? *wary_.rise : *keen_.rise;
  rise.good_before.push_back((is_sudden_ ? *keen_.rise : *wary_.rise).good_before.front());
  return rise;
}

// The trend starts again at the new level, which may be that of harder data.
void LossTrend::confirm() {
  if (const std::optional<Divergence> rise = suspected()) {
    if (confirmed_.size() == kMostConfirmed) confirmed_.pop_back();
    confirmed_.push_back(*rise);
  }
  last_confirmed_ = step_;
  wary_ = keen_ = {};
  blocks_ = {{level() * kLossesForTrend, kLossesForTrend}};
  lowest_mean_ = first_mean_ = std::numeric_limits<double>::infinity();
}

bool LossTrend::continues_last(const Divergence& rise) const {
  return !confirmed_.empty() && rise.step - last_confirmed_ < kStepsBetweenDivergences;
}

void LossTrend::conclude() {
  const bool has_crept_up = keen_.rise && keen_.evidence >= 2 * kEvidenceToConclude &&
                            level() > keen_.rise->usual + kWarySlack * usual_noise();
  if (has_crept_up || wary_.evidence >= kEvidenceToConclude) confirm();
  wary_ = keen_ = {};
}

std::optional<Divergence> LossTrend::suspected() const {
  std::optional<Divergence> rise = suspicion();
  if (rise && continues_last(*rise)) rise.reset();
  return rise;
}

}  // namespace braid
