#pragma once

#include "runtime/launch/job.h"
#include "runtime/monitor/reporter.h"
#include "runtime/origin.h"

namespace braid {

// Trains from `start` until the run is finished or must stop, and returns the exit status. All
// ranks call; `reporter` is null on all but one.
int run_steps(const Setup& setup, Job& job, Engine& engine, Start start, const HeldRun& run,
              Reporter* reporter);

}  // namespace braid
