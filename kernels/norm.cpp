#include "kernels/norm.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include "kernels/operands.h"
#include "utils/integers.h"

namespace braid {
namespace {

at::Tensor float_rows(const at::Tensor& tensor) {
  return tensor.reshape({-1, tensor.size(-1)}).to(at::kFloat);
}

Normalised reference_norm(const at::Tensor& input, const NormWeights& weights) {
  const at::Tensor x = float_rows(input);
  const at::Tensor mean =
      weights.centered() ? x.mean(1, true) : at::zeros({x.size(0), 1}, x.options());
  const at::Tensor deviation = x.sub(mean);
  const at::Tensor scale = deviation.square().mean(1, true).add_(weights.eps).rsqrt_();
  const at::Tensor output = deviation.mul_(scale).mul_(weights.weight);
  if (weights.centered()) output.add_(weights.bias);
  return {output.to(input.scalar_type()).view(input.sizes()), at::cat({mean, scale}, 1)};
}

at::Tensor reference_norm_backward(const at::Tensor& gradient, const at::Tensor& bypass,
                                   const at::Tensor& input, const at::Tensor& statistics,
                                   const NormWeights& weights) {
  const at::Tensor dy = float_rows(gradient);
  const at::Tensor scale = statistics.narrow(1, 1, 1);
  const at::Tensor unit = float_rows(input).sub(statistics.narrow(1, 0, 1)).mul_(scale);
  std::vector<at::Tensor> parameter_gradients{dy.mul(unit).sum(0)};
  if (weights.centered()) parameter_gradients.push_back(dy.sum(0));

  const at::Tensor weighted = dy.mul(weights.weight);
  const at::Tensor dx = weighted.sub(unit.mul(weighted.mul(unit).mean(1, true)));
  if (weights.centered()) dx.sub_(weighted.mean(1, true));
  dx.mul_(scale);
  if (bypass.defined()) dx.add_(float_rows(bypass));
  gradient.copy_(dx.view(gradient.sizes()));
  return at::stack(parameter_gradients);
}

Normalised fused_norm(Kernels kernels, const at::Tensor& residual, const at::Tensor& input,
                      const Dropout& dropout, const NormWeights& weights) {
  const int64_t rows = rows_of(input);
  Normalised result{at::empty_like(input), at::empty({rows, 2}, input.options().dtype(at::kFloat))};
  const fused::NormForward kernel{.sum = residual_sum(residual, input, dropout),
                                  .input = elements(input),
                                  .weight = elements(weights.weight),
                                  .bias = elements(weights.bias),
                                  .output = elements(result.output),
                                  .statistics = pointer<float>(result.statistics),
                                  .width = width_of(input),
                                  .centered = weights.centered(),
                                  .eps = static_cast<float>(weights.eps)};
  launch(kernels, kernel, {rows, kernel.width},
         {input, residual, weights.weight, weights.bias, result.output});
  return result;
}

at::Tensor fused_parameter_gradients(Kernels kernels, const at::Tensor& gradient,
                                     const at::Tensor& input, const at::Tensor& statistics,
                                     bool centered) {
  using Kernel = fused::NormParameterGradients;
  const int width = width_of(input);
  const int64_t strips = divide_up(rows_of(input), Kernel::kStripRows);
  const at::Tensor partial_sums =
      at::empty({strips, centered ? 2 : 1, width}, statistics.options());
  const Kernel kernel{.input = elements(input),
                      .statistics = pointer<float>(statistics),
                      .gradient = elements(gradient),
                      .partial_sums = pointer<float>(partial_sums),
                      .rows = rows_of(input),
                      .width = width,
                      .centered = centered};
  launch(kernels, kernel, {strips, width, Kernel::kStripRows}, {input, gradient});
  return partial_sums.sum(0);
}

}  // namespace

Normalised norm_forward(Kernels kernels, const at::Tensor& input, const NormWeights& weights) {
  return kernels.is_fused() ? fused_norm(kernels, {}, input, {}, weights)
                            : reference_norm(input, weights);
}

Normalised add_norm_forward(Kernels kernels, const at::Tensor& residual, const at::Tensor& branch,
                            const Dropout& dropout, const NormWeights& weights) {
  if (kernels.is_fused()) return fused_norm(kernels, residual, branch, dropout, weights);
  add_dropout(kernels, residual, branch, dropout);
  return reference_norm(branch, weights);
}

at::Tensor norm_backward(Kernels kernels, const at::Tensor& gradient, const at::Tensor& bypass,
                         const at::Tensor& input, const at::Tensor& statistics,
                         const NormWeights& weights) {
  if (!kernels.is_fused()) {
    return reference_norm_backward(gradient, bypass, input, statistics, weights);
  }
  at::Tensor parameter_gradients =
      fused_parameter_gradients(kernels, gradient, input, statistics, weights.centered());
  const fused::NormBackward kernel{.input = elements(input),
                                   .statistics = pointer<float>(statistics),
                                   .weight = elements(weights.weight),
                                   .bypass = elements(bypass),
                                   .gradient = elements(gradient),
                                   .width = width_of(input),
                                   .centered = weights.centered()};
  launch(kernels, kernel, {rows_of(input), kernel.width},
         {input, weights.weight, bypass, gradient});
  return parameter_gradients;
}

}  // namespace braid
