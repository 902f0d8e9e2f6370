#pragma once

#include <vector>

#include "parallel/config.h"
#include "parallel/topology.h"

namespace braid {

// Activations go to the next stage and gradients to the one before.
struct Action {
  enum class Kind : uint8_t {
    forward,
    backward,
    send_activation,
    receive_activation,
    send_gradient,
    receive_gradient,
  };

  Kind kind;
  int64_t micro_batch;

  bool is_transfer() const { return kind != Kind::forward && kind != Kind::backward; }
  bool operator==(const Action&) const = default;
};

// One stage's step. Transfers that stand together are posted together, which is what lets two
// neighbours send to each other when sends are not buffered.
using Schedule = std::vector<Action>;

Schedule training_schedule(PipelineSchedule kind, Share stage, int64_t micro_batches);

// Forward only.
Schedule evaluation_schedule(Share stage, int64_t micro_batches);

}  // namespace braid
