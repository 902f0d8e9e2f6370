#pragma once

#include <ATen/core/Tensor.h>

#include <deque>
#include <memory>
#include <optional>

#include "optimizer/distributed_optimizer.h"
#include "runtime/monitor/records.h"
#include "utils/device_event.h"

namespace braid {

struct StepWork {
  int64_t tokens;
  double flops_per_gpu;
};

// On the device. All but the last are scalars.
struct StepTensors {
  StepOutcome outcome;
  at::Tensor labels;       // that the loss is the mean over
  at::Tensor param_norm;   // may be undefined
  at::Tensor expert_load;  // as the Engine gives it; may be undefined
};

// Turns steps into records without stalling a GPU: the numbers follow the step through the stream
// into pinned memory, and are read once the next step has been queued behind them.
//
// Islands that are apart share their numbers while the next step runs. So no step waits for the
// link between them, and their records come a step later still.
class StepMeter {
 public:
  StepMeter(at::Device device, StepWork work);

  // The time since the last step ended belongs to no step.
  void restart_clock();

  // Call when a step has been queued. `known` has what the host knows of it. `islands` joins those
  // that took it apart, and is a group of one if there are none.
  void add(const StepRecord& known, const StepTensors& numbers, const Communicator& islands);

  // The oldest record not yet taken. The newest are held back, unless `drain`.
  std::optional<StepRecord> take(bool drain);

 private:
  struct Queued {
    StepRecord known;
    at::Tensor rows;  // by island: the scalars, and then any expert load
    int64_t scalars;
    int64_t expert_layers;
    Pending arrival;
    std::optional<DeviceEvent> on_host;
    std::shared_ptr<const DeviceEvent> start;
    std::shared_ptr<const DeviceEvent> end;
  };

  void fetch_newest();

  at::Device device_;
  StepWork work_;
  std::optional<double> peak_flops_;
  std::shared_ptr<const DeviceEvent> last_end_;
  std::deque<Queued> queued_;
};

}  // namespace braid
