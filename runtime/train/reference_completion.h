#pragma once

#include "runtime/checkpoint/run_handle.h"
#include "runtime/engine.h"
#include "runtime/job/reference_pass.h"
#include "runtime/monitor/reporter.h"
#include "runtime/train/reference.h"

// Runs a ReferencePass with a progress bar. If the job has other weights by now, the reference's
// take their place meanwhile, so the device never has two sets. All ranks must call.
namespace braid {

struct ReferenceJob {
  const Config& config;
  const RunHandle& run;
  Reporter& reporter;
  std::function<bool()> must_stop;  // collective
};

// For training. It keeps its progress in the run folder, and returns false if it has had to stop.
bool complete_reference(ReferencePass& pass, const Reference& reference, Engine& engine,
                        const ReferenceJob& job);

// For evaluation alone. `weights` are `stage`'s, and have been read from `saved`.
void complete_reference(ReferencePass& pass, const Reference& reference, const Config& config,
                        const Stage& stage, const FrozenWeights& weights, const SavedModel& saved);

}  // namespace braid
