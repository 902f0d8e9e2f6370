#include "parallel/tensor/linear.h"

#include "kernels/linear.h"

namespace braid {
namespace {

void add_linear_gradients(const Affine& parameters, const at::Tensor& gradient,
                          const at::Tensor& input) {
  add_weight_gradient(parameters.weight().gradient(), gradient, input);
  parameters.weight().finish_use();
  if (parameters.bias() != nullptr) parameters.bias()->add_gradient(linear_bias_gradient(gradient));
}

}  // namespace

Affine::Affine(const AffineSpec& spec, ParameterSet& parameters)
    : weight_(&parameters.declare(spec.weight)),
      bias_(spec.bias ? &parameters.declare(*spec.bias) : nullptr) {}

at::Tensor ColumnLinear::forward(const at::Tensor& input) const {
  return linear_forward(input, parameters_.weight().weight(), parameters_.bias_values());
}

at::Tensor ColumnLinear::backward(const at::Tensor& gradient, const at::Tensor& input) const {
  at::Tensor input_gradient = linear_input_gradient(gradient, parameters_.weight().weight());
  Pending sum = group_.all_reduce(input_gradient);  // hidden behind the weight's product
  add_linear_gradients(parameters_, gradient, input);
  sum.wait();
  return input_gradient;
}

at::Tensor RowLinear::forward(const at::Tensor& input) const {
  // One rank adds the bias, so the sum has it once and it needs no pass of its own.
  at::Tensor output = linear_forward(input, parameters_.weight().weight(),
                                     group_.rank() == 0 ? parameters_.bias_values() : at::Tensor());
  group_.all_reduce(output).wait();
  return output;
}

at::Tensor RowLinear::backward(const at::Tensor& gradient, const at::Tensor& input) const {
  at::Tensor input_gradient = linear_input_gradient(gradient, parameters_.weight().weight());
  add_linear_gradients(parameters_, gradient, input);
  return input_gradient;
}

}  // namespace braid
