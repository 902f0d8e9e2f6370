#include "kernels/deltanet/gated_norm.h"

#include <ATen/ops/silu.h>
#include <ATen/ops/silu_backward.h>

#include <numeric>

#include "kernels/operands.h"
#include "kernels/profiler.h"

namespace braid {
namespace {

// Its tensors are float [tokens, heads, size].
struct ReferenceGatedNorm {
  at::Tensor heads_of(const at::Tensor& rows) const {
    return rows.to(at::kFloat).unflatten(1, {-1, args.weight.size(0)});
  }

  at::Tensor backward(const at::Tensor& gradient, const at::Tensor& of_gates) const {
    const at::Tensor dy = heads_of(gradient);
    of_gates.copy_(at::silu_backward(dy.mul(normed).mul_(args.weight), gates).flatten(1));
    const at::Tensor gated = dy.mul(at::silu(gates));
    const at::Tensor weighted = gated.mul(args.weight);
    const at::Tensor slopes = weighted.mul(normed).mean(2, /*keepdim=*/true);
    gradient.copy_(weighted.sub(normed.mul(slopes)).mul_(rstd).flatten(1));
    return gated.mul(normed).flatten(0, 1).sum(0);
  }

  const GatedNormArgs& args;
  at::Tensor gates = heads_of(args.gates);
  at::Tensor rstd = heads_of(args.input).square().mean(2, true).add_(args.eps).rsqrt_();
  at::Tensor normed = heads_of(args.input).mul(rstd);
};

fused::GatedNormOperands gated_norm_operands(const GatedNormArgs& args) {
  const int size = width_of(args.weight);
  return {elements(args.input),        strided_elements(args.gates), elements(args.weight),
          args.gates.stride(0),        width_of(args.input) / size,  size,
          static_cast<float>(args.eps)};
}

}  // namespace

at::Tensor gated_norm(Kernels kernels, const GatedNormArgs& args) {
  const ProfileScope scope(kernels, OpKind::norms);
  scope.add_tensors(args.input, args.gates, args.input);
  at::Tensor output = args.input.new_empty(args.input.sizes());
  if (!kernels.is_fused()) {
    const ReferenceGatedNorm plain{args};
    return output.copy_(plain.normed.mul(args.weight).mul_(at::silu(plain.gates)).flatten(1));
  }
  const fused::GatedNormOperands in = gated_norm_operands(args);
  launch(kernels, fused::GatedNorm{in, elements(output)},
         {output.numel() / in.size, in.size, 1, std::gcd(in.gate_stride, in.size)},
         {args.input, args.gates, args.weight});
  return output;
}

at::Tensor gated_norm_backward(Kernels kernels, const at::Tensor& gradient,
                               const GatedNormArgs& args, const at::Tensor& of_gates) {
  const ProfileScope scope(kernels, OpKind::norms);
  scope.add_tensors(gradient, args.input, args.gates, gradient, of_gates);
  if (!kernels.is_fused()) return ReferenceGatedNorm{args}.backward(gradient, of_gates);
  constexpr int kDepth = 32;
  const fused::GatedNormOperands in = gated_norm_operands(args);
  require(gradient.size(0) == 1 || of_gates.stride(0) == in.gate_stride,
          "the gates' gradient must have their strides");
  const fused::Strips strips{gradient.numel() / in.size, in.size, kDepth, in.size};
  const at::Tensor sums = gradient.new_empty({strips.count(), in.size}, at::kFloat);
  launch(kernels,
         fused::GatedNormBackward{in, strips, elements(gradient), strided_elements(of_gates),
                                  pointer<float>(sums)},
         {strips.count(), in.size, kDepth, std::gcd(in.gate_stride, in.size)},
         {gradient, args.input, args.gates, args.weight, of_gates});
  return sums.sum(0);
}

}  // namespace braid
