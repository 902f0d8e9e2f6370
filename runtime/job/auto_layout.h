#pragma once

#include "runtime/bootstrap/environment.h"
#include "runtime/bootstrap/store.h"
#include "runtime/plan/cost/hardware.h"

namespace braid {

// The config's train.hardware. Failing that, the shipped profile nearest to this rank's device,
// with that device's memory and this node's ranks.
Hardware detect_hardware(TrainConfig train, const RankEnvironment& environment);

// Gives a config with "parallel": "auto" the best layout for the job's ranks. All of them must
// call, and all plan for rank 0's hardware, so that they come to the same.
void resolve_auto_layout(Config& config, const RankEnvironment& environment, const Store& store);

}  // namespace braid
