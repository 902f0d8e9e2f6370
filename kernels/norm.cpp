#include "kernels/norm.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include "kernels/delivery.h"
#include "kernels/meter.h"

namespace braid {
namespace {

at::Tensor float_rows(const at::Tensor& tensor) {
  return tensor.reshape({-1, tensor.size(-1)}).to(at::kFloat);
}

Normalised reference_norm(const at::Tensor& input, const NormWeights& weights,
                          const Outlet& outlet) {
  const at::Tensor x = float_rows(input);
  const at::Tensor mean =
      weights.centered() ? x.mean(1, true) : at::zeros({x.size(0), 1}, x.options());
  const at::Tensor deviation = x.sub(mean);
  const at::Tensor scale = deviation.square().mean(1, true).add_(weights.eps).rsqrt_();
  const at::Tensor output = deviation.mul_(scale).mul_(weights.weight);
  if (weights.centered()) output.add_(weights.bias);
  return {reference_delivery(output.view(input.sizes()), input.scalar_type(), outlet),
          at::cat({mean, scale}, 1)};
}

at::Tensor reference_norm_backward(const at::Tensor& input, const at::Tensor& statistics,
                                   const at::Tensor& weight, const NormGradients& gradients,
                                   const Outlet& outlet) {
  const bool centered = gradients.bias.defined();
  const at::Tensor dy = float_rows(gradients.output);
  const at::Tensor scale = statistics.narrow(1, 1, 1);
  const at::Tensor unit = float_rows(input).sub(statistics.narrow(1, 0, 1)).mul_(scale);
  gradients.weight.add_(dy.mul(unit).sum(0));
  if (centered) gradients.bias.add_(dy.sum(0));

  const at::Tensor weighted = dy.mul(weight);
  const at::Tensor dx = weighted.sub(unit.mul(weighted.mul(unit).mean(1, true)));
  if (centered) dx.sub_(weighted.mean(1, true));
  dx.mul_(scale);
  if (gradients.bypass.defined()) dx.add_(float_rows(gradients.bypass));
  gradients.output.copy_(dx.view(input.sizes()));
  const at::Tensor delivered = reference_delivery(dx.view(input.sizes()), at::kFloat, outlet);
  return outlet.casts() ? delivered : gradients.output;
}

Normalised fused_norm(Kernels kernels, const at::Tensor& residual, const at::Tensor& input,
                      const Dropout& dropout, const NormWeights& weights, const Outlet& outlet) {
  const int width = width_of(input);
  const Delivery to(kernels, outlet, {input, width, room_unless_cast(outlet, input, width)});
  const at::Tensor statistics = at::empty({rows_of(input), 2}, input.options().dtype(at::kFloat));
  const fused::NormForward kernel{.sum = residual_sum(residual, input, dropout),
                                  .input = elements(input),
                                  .weight = elements(weights.weight),
                                  .bias = elements(weights.bias),
                                  .outlet = to.outlet(),
                                  .statistics = pointer<float>(statistics),
                                  .width = width,
                                  .centered = weights.centered(),
                                  .eps = static_cast<float>(weights.eps)};
  launch(kernels, kernel, {rows_of(input), width},
         {input, residual, weights.weight, weights.bias, to.values()});
  return {to.finish(), statistics};
}

at::Tensor fused_norm_backward(Kernels kernels, const at::Tensor& input,
                               const at::Tensor& statistics, const at::Tensor& weight,
                               const NormGradients& gradients, const Outlet& outlet) {
  const Delivery to(kernels, outlet,
                    {.like = input,
                     .width = width_of(input),
                     .values = gradients.output,
                     .needs_whole_rows = true,
                     .totals = {gradients.weight, gradients.bias}});
  const fused::NormBackward kernel{.strips = to.strips(),
                                   .input = elements(input),
                                   .statistics = pointer<float>(statistics),
                                   .weight = elements(weight),
                                   .gradient = elements(gradients.output),
                                   .bypass = elements(gradients.bypass),
                                   .weight_sums = to.sums_for(gradients.weight),
                                   .bias_sums = to.sums_for(gradients.bias),
                                   .outlet = to.outlet()};
  launch(kernels, kernel, to.grid(), {input, weight, gradients.bypass, gradients.output});
  return to.finish();
}

}  // namespace

Normalised norm_forward(Kernels kernels, const at::Tensor& input, const NormWeights& weights,
                        const Outlet& outlet) {
  const Timed timed(kernels, Category::norms);
  Normalised result = kernels.is_fused() ? fused_norm(kernels, {}, input, {}, weights, outlet)
                                         : reference_norm(input, weights, outlet);
  timed.moves(input, result.output);
  return result;
}

Normalised add_norm_forward(Kernels kernels, const at::Tensor& residual, const at::Tensor& branch,
                            const Dropout& dropout, const NormWeights& weights,
                            const Outlet& outlet) {
  if (!kernels.is_fused()) {
    add_dropout(kernels, residual, branch, dropout);
    return norm_forward(kernels, branch, weights, outlet);
  }
  const Timed timed(kernels, Category::norms);
  Normalised result = fused_norm(kernels, residual, branch, dropout, weights, outlet);
  timed.moves(residual, branch, branch, result.output);
  return result;
}

at::Tensor norm_backward(Kernels kernels, const at::Tensor& input, const at::Tensor& statistics,
                         const at::Tensor& weight, const NormGradients& gradients,
                         const Outlet& outlet) {
  const Timed timed(kernels, Category::norms);
  at::Tensor result =
      kernels.is_fused()
          ? fused_norm_backward(kernels, input, statistics, weight, gradients, outlet)
          : reference_norm_backward(input, statistics, weight, gradients, outlet);
  timed.moves(input, gradients.output, gradients.bypass, gradients.output,
              outlet.casts() ? result : at::Tensor());
  return result;
}

}  // namespace braid
