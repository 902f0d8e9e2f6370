#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

namespace braid {

struct Spike {
  std::vector<int64_t> steps;  // ascending
  double peak = 0;
  double usual = 0;
};

// The median absolute change between consecutive losses: their noise, whatever the trend.
double usual_change(const std::deque<double>& losses);

// Detects loss spikes: steps far above the recent median, in units of usual_change(), so that
// neither a falling curve nor a noisy one misleads it.
class SpikeDetector {
 public:
  // `past` are the losses from before a resume.
  explicit SpikeDetector(const std::vector<double>& past = {});

  // Returns a spike once the loss is back, or has stayed up for kLongestSpike steps.
  std::optional<Spike> add(int64_t step, double loss);

  const std::optional<Spike>& under_way() const { return under_way_; }

  static constexpr size_t kLongestSpike = 10;

 private:
  void remember(double loss);

  std::deque<double> losses_;
  std::optional<Spike> under_way_;
};

}  // namespace braid
