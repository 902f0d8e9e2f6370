#pragma once

#include "runtime/verify/trial.h"

namespace braid {

// A result's error against one process: the norm of the difference, over the result's scale.
struct Deviation {
  std::string name;
  double error;
  double allowed;

  bool agrees() const { return error <= allowed; }  // a NaN does not
};

struct TrialComparison {
  std::vector<Deviation> gradients;  // in the model's order
  Deviation loss;
  Deviation gradient_norm;  // the optimizer's, against that of the gathered gradients
};

// With fp32's tolerance: 1e-5 of each gradient's norm, or of a thousandth of all gradients' norm if
// that is more. That floor is for gradients that are mathematically zero.
TrialComparison compare_trials(const Trial& trial, const Trial& exact);

// For bf16: allows three times the errors that `single_process` has in bf16.
void allow_for_rounding(TrialComparison& comparison, const TrialComparison& single_process);

}  // namespace braid
