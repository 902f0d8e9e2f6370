#include "runtime/model/mlp.h"

namespace braid {

at::Tensor Mlp::forward(const at::Tensor& input, Saved& saved) const {
  saved.input = input;
  saved.up = up_.forward(input);
  saved.activated = activation_forward(kernels_, activation_, saved.up);
  return down_.forward(saved.activated);
}

at::Tensor Mlp::backward(const at::Tensor& gradient, const Saved& saved) const {
  activation_backward(kernels_, activation_, saved.up, down_.backward(gradient, saved.activated));
  return up_.backward(saved.up, saved.input);
}

}  // namespace braid
