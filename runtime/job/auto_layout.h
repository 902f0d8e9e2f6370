#pragma once

#include "runtime/bootstrap/environment.h"
#include "runtime/bootstrap/store.h"
#include "runtime/plan/cost/hardware.h"

namespace braid {

// The planner's hardware profile: train.hardware, or else the shipped profile nearest to this
// rank's device, with that device's memory and this node's rank count.
Hardware detect_hardware(TrainConfig train, const RankEnvironment& environment);

// Replaces "parallel": "auto" with the planner's best layout. All ranks must call; all plan for
// rank 0's hardware, so they agree.
void resolve_auto_layout(Config& config, const RankEnvironment& environment, const Store& store);

}  // namespace braid
