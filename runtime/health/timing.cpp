#include "runtime/health/timing.h"

#include <algorithm>

namespace braid {

Timing& Timing::operator+=(const Timing& more) {
  for (double Timing::* field :
       {&Timing::steps, &Timing::whole, &Timing::compute, &Timing::loading, &Timing::paused,
        &Timing::queued, &Timing::host, &Timing::starved_steps, &Timing::tensor_waits,
        &Timing::data_waits, &Timing::previous_stage, &Timing::next_stage}) {
    this->*field += more.*field;
  }
  return *this;
}

std::vector<double> per_step(std::span<const Timing> timings, double Timing::* field) {
  std::vector<double> seconds;
  for (const Timing& timing : timings) seconds.push_back(timing.*field / timing.steps);
  return seconds;
}

RankReport RankReport::of(const Elapsed& elapsed, std::span<const Timing> steps) {
  RankReport report{elapsed};
  const size_t used = std::min(steps.size(), kMostSamples);
  for (size_t i = 0; i < steps.size(); ++i) report.samples.at(i * used / steps.size()) += steps[i];
  return report;
}

Timing RankReport::total() const {
  Timing sum;
  for (const Timing& sample : samples) sum += sample;
  return sum;
}

}  // namespace braid
