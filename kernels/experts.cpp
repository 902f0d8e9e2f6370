#include "kernels/experts.h"

#include <ATen/ops/embedding.h>
#include <ATen/ops/empty.h>

#include "kernels/activation.h"
#include "kernels/operands.h"
#include "kernels/profiler.h"

namespace braid {
namespace {

at::Tensor float_swiglu(const at::Tensor& input) {
  return activation_forward(Kernels::reference(), Activation::swiglu, input.to(at::kFloat));
}

}  // namespace

at::Tensor weighted_swiglu(Kernels kernels, const at::Tensor& input, const at::Tensor& weights) {
  const ProfileScope scope(kernels, OpKind::activation);
  const int width = width_of(input) / 2;
  at::Tensor output = at::empty({input.size(0), width}, input.options());
  scope.add_tensors(input, output);
  if (!kernels.is_fused()) return output.copy_(float_swiglu(input).mul_(weights.unsqueeze(1)));
  launch(kernels,
         fused::WeightedSwiglu{elements(input), pointer<float>(weights), elements(output), width},
         {input.size(0), width}, {input, output});
  return output;
}

at::Tensor weighted_swiglu_backward(Kernels kernels, const at::Tensor& input,
                                    const at::Tensor& weights, const at::Tensor& gradient) {
  const ProfileScope scope(kernels, OpKind::activation);
  scope.add_tensors(input, gradient, input);
  if (!kernels.is_fused()) {
    at::Tensor of_weights = float_swiglu(input).mul_(gradient).sum(1);
    activation_backward(Kernels::reference(), Activation::swiglu, input,
                        gradient.mul(weights.unsqueeze(1)));
    return of_weights;
  }
  at::Tensor of_weights = at::empty(weights.sizes(), weights.options());
  const fused::WeightedSwigluBackward kernel{elements(input), pointer<float>(weights),
                                             elements(gradient), pointer<float>(of_weights),
                                             width_of(gradient)};
  launch(kernels, kernel, {input.size(0), kernel.width}, {input, gradient});
  return of_weights;
}

RowwiseFp8 cast_rows(Kernels kernels, const at::Tensor& rows) {
  const ProfileScope scope(kernels, OpKind::glue);
  RowwiseFp8 cast{rows.new_empty(rows.sizes(), at::kFloat8_e4m3fn),
                  rows.new_empty({rows.size(0)}, at::kFloat)};
  scope.add_tensors(rows, cast.values);
  if (!kernels.is_fused()) {
    const at::Tensor least = rows.abs().amax(1).to(at::kDouble).div_(fused::kE4m3Max);
    cast.scale_inv.copy_(least.clamp_min_(fused::kLeastScaleInv).log2_().ceil_().exp2_());
    cast.values.copy_(
        rows.div(cast.scale_inv.unsqueeze(1)).clamp_(-fused::kE4m3Max, fused::kE4m3Max));
    return cast;
  }
  const fused::CastRows kernel{elements(rows), static_cast<uint8_t*>(cast.values.data_ptr()),
                               pointer<float>(cast.scale_inv), width_of(rows)};
  launch(kernels, kernel, {rows.size(0), kernel.width}, {rows});
  return cast;
}

at::Tensor unpermute_sum(Kernels kernels, const at::Tensor& rows, const at::Tensor& places) {
  const ProfileScope scope(kernels, OpKind::glue);
  at::Tensor sums = at::empty({places.size(0), rows.size(1)}, rows.options());
  scope.add_tensors(rows, sums);
  if (!kernels.is_fused()) return sums.copy_(at::embedding(rows, places).sum(1, false, at::kFloat));
  const fused::UnpermuteSum kernel{elements(rows), pointer<int64_t>(places), elements(sums),
                                   width_of(places), width_of(rows)};
  launch(kernels, kernel, {places.size(0), kernel.width}, {rows, sums});
  return sums;
}

}  // namespace braid
