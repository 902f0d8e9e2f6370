#include "kernels/linear.h"

#include <ATen/ops/addmm.h>
#include <ATen/ops/linear.h>

namespace braid {

at::Tensor linear_forward(const at::Tensor& input, const at::Tensor& weight,
                          const at::Tensor& bias) {
  return at::linear(input, weight, bias);
}

at::Tensor linear_input_gradient(const at::Tensor& gradient, const at::Tensor& weight) {
  return gradient.matmul(weight);
}

void add_weight_gradient(const at::Tensor& weight_gradient, const at::Tensor& gradient,
                         const at::Tensor& input) {
  const at::Tensor left = gradient.flatten(0, -2).t();
  const at::Tensor right = input.flatten(0, -2);
  if (input.is_cuda() && input.scalar_type() != at::kFloat) {
    at::Tensor sum = weight_gradient;
    at::addmm_out(sum, sum, left, right, at::kFloat);
  } else {
    weight_gradient.addmm_(left.to(at::kFloat), right.to(at::kFloat));
  }
}

at::Tensor linear_bias_gradient(const at::Tensor& gradient) {
  return gradient.flatten(0, -2).sum(0, /*keepdim=*/false, at::kFloat);
}

}  // namespace braid
