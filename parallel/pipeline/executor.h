#pragma once

#include <span>

#include "parallel/pipeline/schedule.h"
#include "parallel/pipeline/stage.h"

namespace braid {

// Runs this stage's actions over `batches`. All ranks of the data replica must call. Returns a
// double scalar: the sum of the micro-batches' losses on the last stage's first tensor rank, and
// zero on the others. Each tensor rank sends only its slice of what crosses a boundary, and the
// receivers gather it.
at::Tensor run_schedule(const Schedule& schedule, const Stage& stage,
                        std::span<const Batch> batches);

}  // namespace braid
