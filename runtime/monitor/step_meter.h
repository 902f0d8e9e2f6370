#pragma once

#include <ATen/core/Tensor.h>

#include <deque>
#include <memory>

#include "optimizer/distributed_optimizer.h"
#include "runtime/monitor/records.h"
#include "utils/instant.h"

namespace braid {

// The dense bfloat16 FLOP/s of the data sheet, by the name that the driver gives. Absent if
// unknown.
std::optional<double> peak_flops(std::string_view gpu_name);

struct StepWork {
  int64_t tokens;
  double flops_per_gpu;
};

// Turns steps into records without stalling a GPU: the numbers follow the step through the stream
// into pinned memory, and are read once the next step has been queued behind them.
class StepMeter {
 public:
  StepMeter(at::Device device, StepWork work);

  // The time since the last step ended belongs to no step.
  void restart_clock();

  // Call when a step has been queued. `known` has what the host knows of it, and `param_norm` may
  // be undefined.
  void add(const StepRecord& known, const StepOutcome& outcome, const at::Tensor& param_norm);

  // The oldest record not yet taken. On a GPU the newest is held back, unless `drain`.
  std::optional<StepRecord> take(bool drain);

 private:
  struct Queued {
    StepRecord known;
    at::Tensor numbers;
    std::shared_ptr<const Instant> start;
    std::shared_ptr<const Instant> end;
  };

  at::Device device_;
  StepWork work_;
  std::optional<double> peak_flops_;
  std::shared_ptr<const Instant> last_end_;
  std::deque<Queued> queued_;
};

}  // namespace braid
