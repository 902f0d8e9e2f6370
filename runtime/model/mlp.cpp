#include "runtime/model/mlp.h"

namespace braid {

at::Tensor Mlp::backward(const at::Tensor& gradient, Saved saved) const {
  Activated& inner = saved.inner;
  if (!inner.after.defined())
    inner.after = activation_forward(kernels_, activation_, inner.before, down_.input_outlet());
  const at::Tensor inner_gradient =
      down_.backward(gradient, inner, activation_, up_.gradient_outlet());
  inner = {};
  return up_.backward(inner_gradient, saved.input);
}

}  // namespace braid
