#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/kernels.h"

// The three products of a linear layer whose weight is [outputs, inputs]. They are LibTorch's in
// both forms; on a CPU the fused form also picks the faster of LibTorch's two libraries.
namespace braid {

// `bias` may be undefined.
at::Tensor linear_forward(Kernels kernels, const at::Tensor& input, const at::Tensor& weight,
                          const at::Tensor& bias);

at::Tensor linear_input_gradient(Kernels kernels, const at::Tensor& gradient,
                                 const at::Tensor& weight);

// Adds to the float `weight_gradient` straight from the product, with no rounding to bfloat16.
void add_weight_gradient(Kernels kernels, const at::Tensor& weight_gradient,
                         const at::Tensor& gradient, const at::Tensor& input);

// Float [outputs].
at::Tensor linear_bias_gradient(const at::Tensor& gradient);

}  // namespace braid
