#pragma once

#include "optimizer/config.h"

namespace braid {

// The rate of `step`, from 1, in a run of `steps`: a linear warm-up to lr, then lr, then a decay
// that reaches min_lr at the last step. The decay takes decay_steps or, if that is not given, all
// the steps after the warm-up (for wsd, a tenth of the run). It never starts before the warm-up
// ends. If min_lr is 0, the decay stops one step short of it, where transformers' last step is.
double learning_rate(const OptimizerConfig& config, int64_t step, int64_t steps);

}  // namespace braid
