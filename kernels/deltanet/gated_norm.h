#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/kernels.h"

// A Gated DeltaNet's output norm: an RMSNorm of each head, times the SiLU of a gate.
namespace braid {

struct GatedNormArgs {
  at::Tensor input;   // [tokens, heads * size]
  at::Tensor gates;   // the same, with any row stride
  at::Tensor weight;  // [size]
  double eps;
};

at::Tensor gated_norm(Kernels kernels, const GatedNormArgs& args);

// Overwrites `gradient` with the input's, and writes the gates' to `of_gates`, which has their
// strides. Returns the weight's, in float.
at::Tensor gated_norm_backward(Kernels kernels, const at::Tensor& gradient,
                               const GatedNormArgs& args, const at::Tensor& of_gates);

}  // namespace braid
