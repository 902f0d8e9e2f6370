#include "runtime/model/mlp.h"

namespace braid {

Mlp::Saved Mlp::expand(const at::Tensor& input) const { return {input, up_.forward(input)}; }

at::Tensor Mlp::forward(const at::Tensor& input, Saved& saved) const {
  saved = expand(input);
  saved.activated = activation_forward(kernels_, activation_, saved.up);
  return down_.forward(saved.activated);
}

at::Tensor Mlp::backward(const at::Tensor& gradient, const Saved& saved) const {
  const at::Tensor activated = saved.activated.defined()
                                   ? saved.activated
                                   : activation_forward(kernels_, activation_, saved.up);
  activation_backward(kernels_, activation_, saved.up, down_.backward(gradient, activated));
  return up_.backward(saved.up, saved.input);
}

}  // namespace braid
