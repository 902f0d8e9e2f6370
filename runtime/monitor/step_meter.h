#pragma once

#include <ATen/core/Tensor.h>

#include <deque>
#include <memory>
#include <optional>

#include "optimizer/distributed_optimizer.h"
#include "runtime/monitor/records.h"
#include "utils/device_event.h"

namespace braid {

// Of a sample at its longest.
struct SampleWork {
  int64_t tokens;
  double flops_per_gpu;
};

// On the device.
struct StepTensors {
  StepOutcome outcome;
  at::Tensor labels;       // a scalar: how many tokens or pairs the loss is a mean over
  at::Tensor statistics;   // the Loss's, if there is one
  at::Tensor param_norm;   // a scalar; may be undefined
  at::Tensor z_loss;       // a scalar, only with a param_norm, and may be undefined
  at::Tensor expert_load;  // as the Engine gives it; may be undefined
};

// Measures each step (loss, gradient norm, throughput, MFU) without a host sync: values are copied
// asynchronously to pinned memory, and read once the next step is queued.
//
// During local steps, islands all-gather their values behind the next step, so no step waits for
// the link between them, and records come one step later still.
class StepMeter {
 public:
  // `loss` is null for the next-token loss, and must outlive it.
  StepMeter(at::Device device, SampleWork work, const Loss* loss = nullptr);

  // Excludes the time since the last step ended.
  void restart_clock();

  // Call once a step is queued. `known` has the host's fields. `islands` is the bridge group during
  // local steps, and otherwise a group of one.
  void add(const StepRecord& known, const StepTensors& numbers, const Communicator& islands);

  // The oldest record not yet taken. The newest are held back, unless `drain`.
  std::optional<StepRecord> take(bool drain);

 private:
  struct Queued {
    StepRecord known;
    at::Tensor rows;  // by island: the scalars, any statistics, and any expert load
    int64_t scalars;
    int64_t statistics;
    int64_t expert_layers;
    Pending arrival;
    std::optional<DeviceEvent> on_host;
    std::shared_ptr<const DeviceEvent> start;
    std::shared_ptr<const DeviceEvent> end;
  };

  void fetch_newest();

  at::Device device_;
  SampleWork work_;
  const Loss* loss_;
  std::optional<double> peak_flops_;
  std::shared_ptr<const DeviceEvent> last_end_;
  std::deque<Queued> queued_;
};

}  // namespace braid
