#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace braid {

enum class Compression : uint8_t { none, float16, uniform8, quantile8 };

// The config's `islands` section: DiLoCo's schedule, outer optimizer and compression.
struct IslandsConfig {
  int64_t count = 1;
  int64_t sync_every = 50;
  double outer_lr = 0.7;
  double outer_momentum = 0.9;
  int64_t start_step = 500;
  Compression compression = Compression::none;
  std::optional<std::vector<double>> shares;

  // Whether each island takes that step without the others' gradients.
  bool is_local_step(int64_t step) const { return count > 1 && step > start_step; }

  bool syncs_after(int64_t step, int64_t last_step) const {
    return is_local_step(step) && ((step - start_step) % sync_every == 0 || step == last_step);
  }
};

}  // namespace braid
