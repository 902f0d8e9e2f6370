#pragma once

#include "runtime/train/health_checks.h"

namespace braid {

// The islands' meeting after `step`. All ranks must call, and they wait for each other. A weight
// that is not finite fails the job, in its rank's name.
OuterSyncRecord hold_meeting(Engine& engine, HealthChecks& watch, int64_t step);

}  // namespace braid
