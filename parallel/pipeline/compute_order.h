#pragma once

#include "parallel/pipeline/action.h"
#include "parallel/pipeline/pipeline.h"

// The order in which a stage computes. It is all that tells one schedule from another: schedule.h
// derives the transfers.
namespace braid {

Schedule training_order(const Pipeline& pipeline, int stage, int64_t micro_batches);

// How many forwards a stage runs before it begins to alternate, if there are that many.
int64_t warmup_forwards(const Pipeline& pipeline, int stage, int64_t micro_batches);

// The forwards alone, which are alike on all stages.
Schedule forward_order(const Pipeline& pipeline, int64_t micro_batches);

}  // namespace braid
