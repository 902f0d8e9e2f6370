#pragma once

#include "kernels/activation.h"
#include "kernels/product.h"

// The products of a linear layer whose weight is [outputs, inputs].
namespace braid {

// `bias` and `residual`, which has the output's shape, are added if they are defined.
at::Tensor linear_forward(Kernels kernels, const Factor& input, const Factor& weight,
                          const at::Tensor& bias = {}, const at::Tensor& residual = {});

at::Tensor linear_input_gradient(Kernels kernels, const Factor& gradient, const Factor& weight);

// Adds to the float `weight_gradient` straight from the product, with no rounding to bfloat16.
void add_weight_gradient(Kernels kernels, const at::Tensor& weight_gradient, const Factor& gradient,
                         const Factor& input);

// The two below take one kernel where the Kernels' TunedProducts have found that faster than two.

struct Activated {
  at::Tensor before;
  at::Tensor after;
};

// linear_forward, and then activation_forward.
Activated linear_and_activation(Kernels kernels, const Factor& input, const Factor& weight,
                                const at::Tensor& bias, Activation activation,
                                const Outlet& outlet);

// linear_input_gradient, and then activation_backward, which may overwrite `before`.
at::Tensor gradient_before_activation(Kernels kernels, const Factor& gradient, const Factor& weight,
                                      Activation activation, const at::Tensor& before,
                                      const Outlet& outlet);

}  // namespace braid
