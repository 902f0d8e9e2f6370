#pragma once

#include "parallel/pipeline/action.h"
#include "runtime/plan/stage_plan.h"

namespace braid {

// What a rank holds at its fullest, on top of what it holds between steps.
struct TransientMemory {
  int64_t activations = 0;  // saved for backward, or for deferred products
  int64_t buffers = 0;      // messages, and gathered weights with their gradients
  int64_t workspace = 0;    // of the pass that is running

  int64_t total() const { return activations + buffers + workspace; }
};

// Follows the executor and the Courier through a stage's schedule.
TransientMemory simulate_memory(const PipelinePlan& plan, int stage, const Schedule& schedule);

}  // namespace braid
