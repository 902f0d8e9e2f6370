#pragma once

#include "parallel/pipeline/action.h"
#include "parallel/pipeline/pipeline.h"

// A stage's order of forwards and backwards under GPipe, 1F1B, interleaved 1F1B or zero-bubble.
// Schedules differ only in this: schedule.h derives the transfers.
namespace braid {

Schedule training_order(const Pipeline& pipeline, int stage, int64_t micro_batches);

// The forwards before the 1F1B steady state. It may exceed the number that there are.
int64_t warmup_forwards(const Pipeline& pipeline, int stage, int64_t micro_batches);

// Forwards only; the same on all stages.
Schedule forward_order(const Pipeline& pipeline, int64_t micro_batches);

}  // namespace braid
