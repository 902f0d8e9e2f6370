#pragma once

#include "runtime/job/job.h"
#include "runtime/monitor/reporter.h"
#include "runtime/train/resume_source.h"

namespace braid {

// The training loop. Runs from `start` until the run is finished or must stop, and returns the exit
// status. All ranks must call.
int train_loop(const RankSetup& setup, Job& job, Engine& engine, Islands& islands,
               InitialState start, const RunHandle& run, Reporter& reporter);

}  // namespace braid
