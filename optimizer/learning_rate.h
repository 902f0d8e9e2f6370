#pragma once

#include "optimizer/config.h"

namespace braid {

// The learning-rate schedule, for `step` (from 1) of `steps`: linear warm-up to lr, then lr, then a
// decay to min_lr at the last step. The decay lasts decay_steps, by default all steps after the
// warm-up (for wsd, a tenth of the run), and never overlaps the warm-up. If min_lr is 0, the decay
// stops one step short of it, as in transformers.
double learning_rate(const OptimizerConfig& config, int64_t step, int64_t steps);

}  // namespace braid
