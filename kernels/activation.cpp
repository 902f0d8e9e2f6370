#include "kernels/activation.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/gelu_backward.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/silu_backward.h>

#include "kernels/fused_epilogue.h"
#include "kernels/profiler.h"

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
                            const Epilogue& epilogue) {
  const bool gated = activation == Activation::swiglu;
  const int width = width_of(input) / (gated ? 2 : 1);
  const FusedEpilogue to(kernels, epilogue,
                         {input, width, empty_unless_fp8(epilogue, input, width)});
  const fused::Kernel kernel =
      gated ? fused::Kernel(fused::SwigluForward{to.strips(), elements(input), to.epilogue()})
            : fused::Kernel(fused::GeluForward{to.strips(), elements(input), to.epilogue()});
  launch(kernels, kernel, to.grid(), {input, to.values()});
  return to.finish();
}

at::Tensor fused_activation_gradient(Kernels kernels, Activation activation,
                                     const at::Tensor& input, const at::Tensor& gradient,
                                     const Epilogue& epilogue) {
  const bool gated = activation == Activation::swiglu;
  const FusedEpilogue to(
      kernels, epilogue,
      {input, width_of(input), epilogue.casts() ? at::Tensor() : input, gated ? 2 : 1});
  const auto make = [&]<class K>() {
    return fused::Kernel(K{to.strips(), elements(input), elements(gradient), to.epilogue()});
  };
  const fused::Kernel kernel =
      gated ? make.operator()<fused::SwigluBackward>() : make.operator()<fused::GeluBackward>();
  launch(kernels, kernel, to.grid(), {input, gradient});
  return to.finish();
}

}  // namespace

at::Tensor activation_forward(Kernels kernels, Activation activation, const at::Tensor& input,
                              const Epilogue& epilogue) {
  const ProfileScope scope(kernels, OpKind::activation);
  at::Tensor output =
      kernels.is_fused()
          ? fused_activation(kernels, activation, input, epilogue)
          : reference_epilogue(reference_activation(activation, input.to(at::kFloat)),
                               input.scalar_type(), epilogue);
  scope.add_tensors(input, output, transposed_copy(epilogue, output));
  return output;
}

at::Tensor activation_backward(Kernels kernels, Activation activation, const at::Tensor& input,
                               const at::Tensor& gradient, const Epilogue& epilogue) {
  const ProfileScope scope(kernels, OpKind::activation);
  const at::Tensor result =
      kernels.is_fused()
          ? fused_activation_gradient(kernels, activation, input, gradient, epilogue)
          : reference_epilogue(reference_activation_gradient(activation, input.to(at::kFloat),
                                                             gradient.to(at::kFloat)),
                               input.scalar_type(), epilogue);
  scope.add_tensors(input, gradient, result, transposed_copy(epilogue, result));
  return epilogue.casts() || result.is_same(input) ? result : input.copy_(result);
}

}  // namespace braid
