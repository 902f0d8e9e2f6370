#include "runtime/health/statistics.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace braid {
namespace {

constexpr size_t kWindowSamples = 20;
constexpr size_t kMinWindowSamples = 8;
constexpr size_t kSeedSamples = 3;
constexpr size_t kMaxBaselineSamples = 128;

double sum_of(std::span<const double> values) { return std::reduce(values.begin(), values.end()); }

double trimmed_mean(std::span<const double> values) {
  const auto count = static_cast<double>(values.size());
  if (count < 4) return sum_of(values) / std::max(count, 1.0);
  const auto [least, most] = std::ranges::minmax(values);
  return (sum_of(values) - least - most) / (count - 2);
}

void slide(std::vector<double>& series, double value) {
  if (series.size() == kWindowSamples) series.erase(series.begin());
  series.push_back(value);
}

}  // namespace

double low_median(std::vector<double> values) {
  if (values.empty()) return 0;
  const auto middle = values.begin() + (std::ssize(values) - 1) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

std::vector<double> medians_of_others(std::span<const double> values) {
  std::vector<double> sorted(values.begin(), values.end());
  std::ranges::sort(sorted);
  return values_of(values, [&](double own) {
    const auto other = [&](size_t i) { return sorted[i] < own ? sorted[i] : sorted[i + 1]; };
    return (other((values.size() - 2) / 2) + other((values.size() - 1) / 2)) / 2;
  });
}

void TimingWindow::add(double value, double expected) {
  slide(values_, value);
  slide(expected_, expected);
  slide(excesses_, value - expected);
}

bool TimingWindow::is_ready() const { return values_.size() >= kMinWindowSamples; }

double TimingWindow::expected() const {
  return trimmed_mean(std::span(expected_).subspan(middle()));
}

double TimingWindow::newer_excess() const {
  return trimmed_mean(std::span(excesses_).subspan(middle()));
}

double TimingWindow::lasting_excess() const {
  return std::min(trimmed_mean(std::span(excesses_).first(middle())), newer_excess());
}

double TimingWindow::variation() const {
  const auto count = static_cast<double>(values_.size());
  if (count < 2 || sum_of(values_) <= 0) return 0;
  const double mean = sum_of(values_) / count;
  double squares = 0;
  for (const double value : values_) squares += (value - mean) * (value - mean);
  return std::sqrt(squares / (count - 1)) / mean;
}

bool Baseline::is_seeded() const { return kept_.size() >= kSeedSamples; }

void Baseline::add(double value) { is_seeded() ? pending_.push_back(value) : keep({&value, 1}); }

void Baseline::commit(bool keeps) {
  if (keeps && !pending_.empty()) keep(pending_);
  pending_.clear();
}

void Baseline::keep(std::span<const double> values) {
  for (const double value : values) {
    if (offered_++ % stride_ == 0) kept_.push_back(value);
    if (kept_.size() < kMaxBaselineSamples) continue;
    for (size_t i = 0; i < kMaxBaselineSamples / 2; ++i) kept_[i] = kept_[2 * i];
    kept_.resize(kMaxBaselineSamples / 2);
    stride_ *= 2;
  }
  std::vector<double> sorted = kept_;
  std::ranges::sort(sorted);
  usual_ = sorted[sorted.size() / 2];
  scatter_ = sorted[(sorted.size() - 1) * 9 / 10] - usual_;
}

}  // namespace braid
