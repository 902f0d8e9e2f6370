#include "kernels/activation.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/gelu_backward.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/silu_backward.h>

#include "kernels/operands.h"

namespace braid {
namespace {

at::Tensor reference_activation(Activation activation, const at::Tensor& x) {
  if (activation == Activation::gelu) return at::gelu(x, "tanh");
  const auto halves = x.chunk(2, -1);
  return at::silu(halves[0]).mul(halves[1]);
}

at::Tensor reference_activation_gradient(Activation activation, const at::Tensor& x,
                                         const at::Tensor& dy) {
  if (activation == Activation::gelu) return at::gelu_backward(dy, x, "tanh");
  const auto halves = x.chunk(2, -1);
  return at::cat({at::silu_backward(dy.mul(halves[1]), halves[0]), dy.mul(at::silu(halves[0]))},
                 -1);
}

}  // namespace

at::Tensor activation_forward(Kernels kernels, Activation activation, const at::Tensor& input) {
  if (!kernels.is_fused()) {
    return reference_activation(activation, input.to(at::kFloat)).to(input.scalar_type());
  }
  const bool gated = activation == Activation::swiglu;
  std::vector<int64_t> shape = input.sizes().vec();
  shape.back() /= gated ? 2 : 1;
  at::Tensor output = at::empty(shape, input.options());
  const int width = width_of(output);
  const fused::Kernel kernel =
      gated ? fused::Kernel(fused::SwigluForward{elements(input), elements(output), width})
            : fused::Kernel(fused::GeluForward{elements(input), elements(output), width});
  launch(kernels, kernel, {rows_of(output), width}, {input, output});
  return output;
}

void activation_backward(Kernels kernels, Activation activation, const at::Tensor& input,
                         const at::Tensor& gradient) {
  if (!kernels.is_fused()) {
    input.copy_(
        reference_activation_gradient(activation, input.to(at::kFloat), gradient.to(at::kFloat)));
    return;
  }
  const int width = width_of(gradient);
  const fused::Kernel kernel =
      activation == Activation::swiglu
          ? fused::Kernel(fused::SwigluBackward{elements(input), elements(gradient), width})
          : fused::Kernel(fused::GeluBackward{elements(input), elements(gradient), width});
  launch(kernels, kernel, {rows_of(gradient), width}, {input, gradient});
}

}  // namespace braid
