#pragma once

#include "runtime/plan/cost_model.h"
#include "runtime/plan/prediction.h"

namespace braid {

// A step of the Engine, without what the monitor and the checks add now and then. Islands are taken
// to be apart, and between two meetings.
Prediction predict(CostModel& cost_model, const ParallelLayout& layout);

// Of the config's own layout. Throws as choose_topology does.
Prediction predict(const Config& config, const Hardware& hardware, int world);

bool fits(const Prediction& prediction, const Hardware& hardware);

}  // namespace braid
