#pragma once

#include <span>

#include "parallel/pipeline/schedule.h"
#include "parallel/pipeline/stage.h"

namespace braid {

// Runs this stage's actions over `batches`. All ranks of the data replica must call. Returns a
// double scalar: the sum of the micro-batches' losses on the last stage's first tensor rank, and
// zero on the others.
at::Tensor run_schedule(const Schedule& schedule, const Stage& stage,
                        std::span<const Batch> batches);

// The same for the forwards alone, with no dropout and no gradients.
at::Tensor run_evaluation(const Stage& stage, std::span<const Batch> batches);

}  // namespace braid
