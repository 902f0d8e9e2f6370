#include "runtime/health/divergence_detector.h"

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
constexpr double kMinNoise = 0.01;  // nats
constexpr double kTailAllowance = 1.5;
constexpr size_t kMaxBlocks = 256;

// In units of the noise. Capping one step's evidence keeps a short spike from counting as a
// divergence. A jump dates a rise better than the weak evidence before it.
constexpr double kCoarseSlack = 0.75;
constexpr double kFineSlack = 0.25;
constexpr double kStartSlack = 0.5;
constexpr double kMaxStepEvidence = 3;
constexpr double kJump = 10;
constexpr double kEvidenceToSuspect = 5;
constexpr double kFineEvidenceToSuspect = 8;
constexpr double kEvidenceToConclude = 15;
constexpr double kEvidenceToConfirm = 45;

// Rises within this many steps count as one.
constexpr int64_t kStepsBetweenDivergences = 500;
constexpr size_t kMaxConfirmed = 3;

}  // namespace

void DivergenceDetector::Cusum::add(int64_t step, double excess, double usual,
                                    double enough_to_suspect) {
  evidence += std::min(excess, kMaxStepEvidence);
  if (evidence <= 0) {
    *this = {};
    return;
  }
  // A step's loss reflects the previous step's update.
  if (!rise) rise = {step, usual, {step - 1}};
  if (is_suspect || evidence < enough_to_suspect) return;
  is_suspect = true;
  rise->good_before.push_back(step);
}

void DivergenceDetector::add(int64_t step, double loss) {
  if (!std::isfinite(loss) || loss == 0) return;  // skipped, or every token was masked
  step_ = step;
  fit(losses_.size() >= kLossesForTrend ? update_cusums(step, loss) : loss);
  losses_.push_back(loss);
  if (losses_.size() > kLossesForNoise) losses_.pop_front();
  if (losses_.size() == kLossesForTrend)
    first_mean_ = std::reduce(losses_.begin(), losses_.end()) / kLossesForTrend;
  if (std::ssize(losses_) >= kWindow) {
    lowest_mean_ =
        std::min(lowest_mean_, std::reduce(losses_.end() - kWindow, losses_.end()) / kWindow);
  }
  if (coarse_.evidence >= kEvidenceToConfirm) confirm();
  std::erase_if(confirmed_, [&](const Divergence& one) { return level() <= one.usual; });
}

// Returns the loss, clipped for the regression.
double DivergenceDetector::update_cusums(int64_t step, double loss) {
  const double noise = usual_noise();
  // The regression absorbs half of a slow rise, and all of one that starts at the first steps.
  const double start = first_mean_ + kStartSlack * noise;
  const double usual = std::min(trend(), start);
  const double excess = (loss - usual) / noise;
  if (!coarse_.rise) is_sudden_ = false;
  if (excess > kJump && !coarse_.is_suspect && !std::exchange(is_sudden_, true)) coarse_ = {};
  coarse_.add(step, excess - kCoarseSlack, usual, kEvidenceToSuspect);
  const double best = std::min(lowest_level(noise), start);
  fine_.add(step, (loss - best) / noise - kFineSlack, best, kFineEvidenceToSuspect);
  return std::min(loss, trend() + kMaxStepEvidence * noise);
}

// The lowest of n means lies about sqrt(2 ln n) standard errors below the truth, if the noise is
// normal. A loss has heavier tails.
double DivergenceDetector::lowest_level(double noise) const {
  const double windows = 1 + static_cast<double>(step_) / kWindow;
  return lowest_mean_ + kTailAllowance * noise * std::sqrt(2 * std::log(windows) / kWindow);
}

// The pool adjacent violators algorithm.
void DivergenceDetector::fit(double loss) {
  Block last{loss, 1};
  while (!blocks_.empty() && blocks_.back().sum / blocks_.back().count <= last.sum / last.count) {
    last = {last.sum + blocks_.back().sum, last.count + blocks_.back().count};
    blocks_.pop_back();
  }
  blocks_.push_back(last);
  if (blocks_.size() > kMaxBlocks) blocks_.pop_front();
}

double DivergenceDetector::usual_noise() const {
  return std::max(usual_change(losses_), kMinNoise);
}

// The last block alone may be one lucky batch.
double DivergenceDetector::trend() const {
  Block tail{};
  for (auto block = blocks_.rbegin(); block != blocks_.rend() && tail.count < kLossesForTrend;
       ++block) {
    tail = {tail.sum + block->sum, tail.count + block->count};
  }
  return tail.sum / tail.count;
}

double DivergenceDetector::level() const {
  return low_median({losses_.end() - std::min(std::ssize(losses_), kWindow), losses_.end()});
}

std::optional<Divergence> DivergenceDetector::suspicion() const {
  if (!fine_.is_suspect || !fine_.rise) return coarse_.is_suspect ? coarse_.rise : std::nullopt;
  if (!coarse_.is_suspect || !coarse_.rise) return fine_.rise;
  if (fine_.rise->good_before.back() > coarse_.rise->step) return coarse_.rise;
  Divergence rise = is_sudden_ ? *coarse_.rise : *fine_.rise;
  rise.good_before.push_back((is_sudden_ ? *fine_.rise : *coarse_.rise).good_before.front());
  return rise;
}

// Restarts the trend at the new level, which may just be harder data.
void DivergenceDetector::confirm() {
  if (const std::optional<Divergence> rise = suspected()) {
    if (confirmed_.size() == kMaxConfirmed) confirmed_.pop_back();
    confirmed_.push_back(*rise);
  }
  last_confirmed_ = step_;
  coarse_ = fine_ = {};
  blocks_ = {{level() * kLossesForTrend, kLossesForTrend}};
  lowest_mean_ = first_mean_ = std::numeric_limits<double>::infinity();
}

void DivergenceDetector::conclude() {
  const bool has_crept_up = fine_.rise && fine_.evidence >= 2 * kEvidenceToConclude &&
                            level() > fine_.rise->usual + kCoarseSlack * usual_noise();
  if (has_crept_up || coarse_.evidence >= kEvidenceToConclude) confirm();
  coarse_ = fine_ = {};
}

std::optional<Divergence> DivergenceDetector::suspected() const {
  std::optional<Divergence> rise = suspicion();
  if (!rise || confirmed_.empty()) return rise;
  if (rise->step - last_confirmed_ < kStepsBetweenDivergences) return {};  // continues the last one
  return rise;
}

}  // namespace braid
