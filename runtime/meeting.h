#pragma once

#include "runtime/watch.h"

namespace braid {

// The islands' meeting after `step`. All ranks must call, and they wait for each other. A weight
// that is not finite fails the job, in its rank's name.
MeetingRecord hold_meeting(Engine& engine, Watch& watch, int64_t step);

}  // namespace braid
