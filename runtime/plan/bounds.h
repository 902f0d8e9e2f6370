#pragma once

#include "runtime/plan/cost_model.h"

// What a search can know cheaply of a layout that it has not replayed.
namespace braid {

// No prediction is below these.
struct LowerBound {
  double seconds = 0;
  double bytes = 0;  // on the fullest rank
};

// With no dry run: the model's state and each block's input, spread evenly over the stages.
double min_bytes(CostModel& cost_model, const ParallelLayout& layout);

// For any schedule, chunks and partition that it may yet be given.
LowerBound bound_of_any_schedule(CostModel& cost_model, const ParallelLayout& layout);

LowerBound bound_of(CostModel& cost_model, const ParallelLayout& layout);

}  // namespace braid
