#pragma once

#include <span>

#include "parallel/pipeline/schedule.h"
#include "parallel/pipeline/stage.h"

namespace braid {

// The pipeline executor: runs this stage's actions over `batches`. All ranks of the data replica
// must call. Returns a double scalar: the micro-batches' summed loss on the last stage's first
// tensor rank, and zero elsewhere.
at::Tensor run_schedule(const Schedule& schedule, const Stage& stage,
                        std::span<const Batch> batches);

// Forward only, with no dropout and no gradients.
at::Tensor run_evaluation(const Stage& stage, std::span<const Batch> batches);

}  // namespace braid
