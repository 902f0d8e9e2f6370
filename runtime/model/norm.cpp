#include "runtime/model/norm.h"

namespace braid {

at::Tensor Norm::forward(const at::Tensor& input, Saved& saved) const {
  const Normalised result = norm_forward(kernels_, input, weights());
  saved = {input, result.statistics};
  return result.output;
}

at::Tensor Norm::add_forward(const at::Tensor& residual, const at::Tensor& branch,
                             const Dropout& dropout, Saved& saved) const {
  const Normalised result = add_norm_forward(kernels_, residual, branch, dropout, weights());
  saved = {branch, result.statistics};
  return result.output;
}

at::Tensor Norm::backward(const at::Tensor& gradient, const at::Tensor& bypass,
                          const Saved& saved) const {
  const at::Tensor gradients =
      norm_backward(kernels_, gradient, bypass, saved.input, saved.statistics, weights());
  parameters_.weight().add_gradient(gradients[0]);
  if (parameters_.bias() != nullptr) parameters_.bias()->add_gradient(gradients[1]);
  return gradient;
}

}  // namespace braid
