#pragma once

#include "runtime/verify/trial.h"

namespace braid {

// How far one result is from one process's. Both are norms of a difference, over the result's
// scale.
struct Deviation {
  std::string name;
  double error;
  double allowed;

  bool agrees() const { return error <= allowed; }  // a NaN does not
};

struct TrialComparison {
  std::vector<Deviation> gradients;  // in the model's order
  Deviation loss;
  Deviation gradient_norm;  // the optimizer's, from that of the gradients themselves
};

// Under float's rule: each gradient within 1e-5 of its norm, or of a thousandth of all the
// gradients' if that is more. That floor is for those that are mathematically zero.
TrialComparison compare_trials(const Trial& trial, const Trial& exact);

// For bfloat16: allows three times the errors of `single_process`, which is one process's in that
// precision.
void allow_for_rounding(TrialComparison& comparison, const TrialComparison& single_process);

}  // namespace braid
