#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/dropout.h"
#include "kernels/kernels.h"

namespace braid {

// LayerNorm if there is a bias, else RMSNorm.
struct NormWeights {
  at::Tensor weight;
  at::Tensor bias;
  double eps = 0;

  bool centered() const { return bias.defined(); }
};

struct Normalised {
  at::Tensor output;
  at::Tensor statistics;  // float [rows, 2], for backward
};

Normalised norm_forward(Kernels kernels, const at::Tensor& input, const NormWeights& weights);

// add_dropout, which leaves the sum in `branch`, and then norm_forward of that, in one kernel.
Normalised add_norm_forward(Kernels kernels, const at::Tensor& residual, const at::Tensor& branch,
                            const Dropout& dropout, const NormWeights& weights);

// Overwrites `gradient`, the output's, with the input's plus `bypass`, which may be undefined.
// Returns float [1 or 2, width]: the weight's gradient and, if there is a bias, the bias's.
at::Tensor norm_backward(Kernels kernels, const at::Tensor& gradient, const at::Tensor& bypass,
                         const at::Tensor& input, const at::Tensor& statistics,
                         const NormWeights& weights);

}  // namespace braid
