#pragma once

#include "runtime/plan/memory_simulation.h"

namespace braid {

struct FsdpStep {
  Cost passes;  // with all their traffic
  TransientMemory transient;
};

// Follows the sharded Residence along its Itinerary. The plan has one stage.
FsdpStep simulate_fsdp(const PipelinePlan& plan, int64_t micro_batches);

}  // namespace braid
