#pragma once

#include "runtime/plan/memory_replay.h"

namespace braid {

struct ShardedStep {
  Cost passes;  // with all their traffic
  Fullest fullest;
};

// Follows the sharded Residence along its Itinerary. The plan has one stage.
ShardedStep replay_sharded(const PipelinePlan& plan, int64_t micro_batches);

}  // namespace braid
