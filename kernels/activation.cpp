#include "kernels/activation.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/gelu_backward.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/silu_backward.h>

#include "kernels/delivery.h"
#include "kernels/meter.h"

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

at::Tensor fused_activation(Kernels kernels, Activation activation, const at::Tensor& input,
                            const Outlet& outlet) {
  const bool gated = activation == Activation::swiglu;
  const int width = width_of(input) / (gated ? 2 : 1);
  const Delivery to(kernels, outlet, {input, width, room_unless_cast(outlet, input, width)});
  const fused::Kernel kernel =
      gated ? fused::Kernel(fused::SwigluForward{to.strips(), elements(input), to.outlet()})
            : fused::Kernel(fused::GeluForward{to.strips(), elements(input), to.outlet()});
  launch(kernels, kernel, to.grid(), {input, to.values()});
  return to.finish();
}

at::Tensor fused_activation_gradient(Kernels kernels, Activation activation,
                                     const at::Tensor& input, const at::Tensor& gradient,
                                     const Outlet& outlet) {
  const bool gated = activation == Activation::swiglu;
  const Delivery to(kernels, outlet,
                    {input, width_of(input), outlet.casts() ? at::Tensor() : input, gated ? 2 : 1});
  const auto kernel = [&]<class K>() {
    return fused::Kernel(K{to.strips(), elements(input), elements(gradient), to.outlet()});
  };
  launch(
      kernels,
      gated ? kernel.operator()<fused::SwigluBackward>() : kernel.operator()<fused::GeluBackward>(),
      to.grid(), {input, gradient});
  return to.finish();
}

}  // namespace

at::Tensor activation_forward(Kernels kernels, Activation activation, const at::Tensor& input,
                              const Outlet& outlet) {
  const Timed timed(kernels, Category::activation);
  at::Tensor output =
      kernels.is_fused()
          ? fused_activation(kernels, activation, input, outlet)
          : reference_delivery(reference_activation(activation, input.to(at::kFloat)),
                               input.scalar_type(), outlet);
  timed.moves(input, output);
  return output;
}

at::Tensor activation_backward(Kernels kernels, Activation activation, const at::Tensor& input,
                               const at::Tensor& gradient, const Outlet& outlet) {
  const Timed timed(kernels, Category::activation);
  const at::Tensor result =
      kernels.is_fused()
          ? fused_activation_gradient(kernels, activation, input, gradient, outlet)
          : reference_delivery(reference_activation_gradient(activation, input.to(at::kFloat),
                                                             gradient.to(at::kFloat)),
                               input.scalar_type(), outlet);
  timed.moves(input, gradient, result);
  return outlet.casts() || result.is_same(input) ? result : input.copy_(result);
}

}  // namespace braid
