#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/kernels.h"

// What lies around the products of a mixture of experts. A row is one token at one of its experts.
namespace braid {

// SwiGLU of [rows, 2 * width], each row times its float weight. Weighing here, and not the experts'
// outputs, means that backward does not need those.
at::Tensor weighted_swiglu(Kernels kernels, const at::Tensor& input, const at::Tensor& weights);

// Overwrites `input` with its gradient, and returns the weights'.
at::Tensor weighted_swiglu_backward(Kernels kernels, const at::Tensor& input,
                                    const at::Tensor& weights, const at::Tensor& gradient);

// For each token, the sum of the rows at its int64 [tokens, picks] `places`, taken in float.
at::Tensor unpermute_sum(Kernels kernels, const at::Tensor& rows, const at::Tensor& places);

}  // namespace braid
