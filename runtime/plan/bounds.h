#pragma once

#include "runtime/plan/pieces.h"

// What a search can know cheaply of a layout that it has not replayed.
namespace braid {

// No prediction is below these.
struct Bound {
  double seconds = 0;
  double bytes = 0;  // on the fullest rank
};

// With no dry run: the model's state and each block's input, spread evenly over the stages.
double least_bytes(Pieces& pieces, const Arrangement& arrangement);

// For any schedule, chunks and partition that it may yet be given.
Bound bound_of_any_schedule(Pieces& pieces, const Arrangement& arrangement);

Bound bound_of(Pieces& pieces, const Arrangement& arrangement);

}  // namespace braid
