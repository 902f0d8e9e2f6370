#include "kernels/linear.h"

#include <ATen/ops/empty.h>

#include "kernels/dropout.h"
#include "kernels/meter.h"
#include "kernels/tuned/tuned_products.h"
#include "utils/box.h"

namespace braid {
namespace {

at::Tensor as_rows_of(const Factor& input, const at::Tensor& matrix) {
  return matrix.view(with_width(input.values.sizes(), matrix.size(1)));
}

// FP8's casts and peaks are the activation kernel's work, so there it always runs.
bool may_fuse(Kernels kernels, const Factor& left, const Outlet& outlet) {
  return kernels.products() != nullptr && !left.is_fp8() && !outlet.peak.defined();
}

std::optional<Activated> run_as_one(Kernels kernels, const Fusion& fusion, const Outlet& outlet) {
  const FusedRun* const run = kernels.products()->fuse(fusion);
  if (run == nullptr) return {};
  Activated result;
  {
    const Timed timed(kernels, Category::products);
    result = (*run)(fusion);
    timed.moves(fusion.left, fusion.right, fusion.before, result.before, result.after);
    timed.computes(2 * static_cast<double>(fusion.left.numel() * fusion.right.size(1)));
  }
  deliver(kernels, result.before, outlet);
  return result;
}

}  // namespace

at::Tensor linear_forward(Kernels kernels, const Factor& input, const Factor& weight,
                          const at::Tensor& bias, const at::Tensor& residual) {
  const Factor rows = input.rows();
  const at::Tensor output = at::empty({rows.values.size(0), weight.values.size(0)},
                                      rows.values.options().dtype(input.dtype));
  multiply(kernels, {rows, weight.transposed(), output, bias,
                     residual.defined() ? residual.view(output.sizes()) : residual});
  return as_rows_of(input, output);
}

at::Tensor linear_input_gradient(Kernels kernels, const Factor& gradient, const Factor& weight) {
  return linear_forward(kernels, gradient, weight.transposed());
}

void add_weight_gradient(Kernels kernels, const at::Tensor& weight_gradient, const Factor& gradient,
                         const Factor& input) {
  multiply(kernels,
           {gradient.rows().transposed(), input.rows(), weight_gradient, {}, weight_gradient});
}

Activated linear_and_activation(Kernels kernels, const Factor& input, const Factor& weight,
                                const at::Tensor& bias, Activation activation,
                                const Outlet& outlet) {
  if (may_fuse(kernels, input, outlet)) {
    const Fusion fusion{activation, input.rows().values, weight.values.t(), bias};
    if (const std::optional<Activated> result = run_as_one(kernels, fusion, {}))
      return {as_rows_of(input, result->before), as_rows_of(input, result->after)};
  }
  const at::Tensor before = linear_forward(kernels, input, weight, bias);
  return {before, activation_forward(kernels, activation, before, outlet)};
}

at::Tensor gradient_before_activation(Kernels kernels, const Factor& gradient, const Factor& weight,
                                      Activation activation, const at::Tensor& before,
                                      const Outlet& outlet) {
  if (may_fuse(kernels, gradient, outlet)) {
    const Fusion fusion{activation, gradient.rows().values, weight.values,
                        {},         before.flatten(0, -2),  outlet.column_sums.defined()};
    if (const std::optional<Activated> result = run_as_one(kernels, fusion, outlet))
      return result->before.view(before.sizes());
  }
  return activation_backward(kernels, activation, before,
                             linear_input_gradient(kernels, gradient, weight), outlet);
}

}  // namespace braid
