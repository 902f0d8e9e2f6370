#include "runtime/model/norm.h"

namespace braid {

at::Tensor Norm::forward(const at::Tensor& input, Saved& saved, const Outlet& outlet) const {
  const Normalised result = norm_forward(kernels_, input, weights(), outlet);
  saved = {input, result.statistics};
  return result.output;
}

at::Tensor Norm::add_forward(const at::Tensor& residual, const at::Tensor& branch,
                             const Dropout& dropout, Saved& saved, const Outlet& outlet) const {
  const Normalised result =
      add_norm_forward(kernels_, residual, branch, dropout, weights(), outlet);
  saved = {branch, result.statistics};
  return result.output;
}

at::Tensor Norm::backward(const at::Tensor& gradient, const at::Tensor& bypass, const Saved& saved,
                          const Outlet& outlet) const {
  const Parameter& weight = parameters_.weight();
  const Parameter* const bias = parameters_.bias();
  at::Tensor delivered = norm_backward(
      kernels_, saved.input, saved.statistics, weight.weight(),
      {gradient, bypass, weight.gradient(), bias != nullptr ? bias->gradient() : at::Tensor()},
      outlet);
  weight.finish_use();
  if (bias != nullptr) bias->finish_use();
  return delivered;
}

}  // namespace braid
