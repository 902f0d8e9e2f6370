#pragma once

#include "runtime/job/job.h"
#include "runtime/monitor/reporter.h"
#include "runtime/train/resume_source.h"

namespace braid {

// Trains from `start` until the run is finished or must stop, and returns the exit status. All
// ranks call; `reporter` is null on all but one.
int train_loop(const RankSetup& setup, Job& job, Engine& engine, InitialState start,
               const RunHandle& run, Reporter* reporter);

}  // namespace braid
