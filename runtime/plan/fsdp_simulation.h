#pragma once

#include "runtime/plan/memory_simulation.h"

namespace braid {

struct FsdpStep {
  Cost passes;  // with their communication
  TransientMemory transient;
};

// Simulates an FSDP step's time and memory, along the FsdpPrefetchPlan. `plan` has one stage.
FsdpStep simulate_fsdp(const PipelinePlan& plan, int64_t micro_batches);

}  // namespace braid
