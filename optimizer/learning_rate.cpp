#include "optimizer/learning_rate.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "utils/integers.h"

namespace braid {

double learning_rate(const OptimizerConfig& config, int64_t step, int64_t steps) {
  if (step <= config.warmup_steps) {
    return config.lr * static_cast<double>(step) / static_cast<double>(config.warmup_steps);
  }
  const int64_t usual = config.schedule == LrSchedule::wsd ? divide_up(steps, 10) : steps;
  const int64_t length = std::min(config.decay_steps.value_or(usual), steps - config.warmup_steps);
  // A step at a rate of 0 would learn nothing.
  const int64_t most = config.min_lr > 0 ? length : length - 1;
  const int64_t decayed = std::min(step - (steps - length), most);
  if (config.schedule == LrSchedule::constant || decayed <= 0) return config.lr;

  const double progress = static_cast<double>(decayed) / static_cast<double>(length);
  const double remaining = config.schedule == LrSchedule::cosine
                               ? (1 + std::cos(std::numbers::pi * progress)) / 2
                               : 1 - progress;
  return config.min_lr + (config.lr - config.min_lr) * remaining;
}

}  // namespace braid
