#include "parallel/tensor/linear.h"

#include "kernels/linear.h"

namespace braid {

Affine::Affine(const AffineSpec& spec, ParameterSet& parameters)
    : weight_(&parameters.declare(spec.weight)),
      bias_(spec.bias ? &parameters.declare(*spec.bias) : nullptr) {}

at::Tensor LocalLinear::forward(const at::Tensor& input, bool adds_bias) const {
  return linear_forward(kernels_, input, parameters_.weight().weight(),
                        adds_bias ? parameters_.bias_values() : at::Tensor());
}

at::Tensor LocalLinear::input_gradient(const at::Tensor& gradient) const {
  return linear_input_gradient(kernels_, gradient, parameters_.weight().weight());
}

void LocalLinear::add_parameter_gradients(const at::Tensor& gradient,
                                          const at::Tensor& input) const {
  add_weight_gradient(kernels_, parameters_.weight().gradient(), gradient, input);
  parameters_.weight().finish_use();
  if (parameters_.bias() != nullptr)
    parameters_.bias()->add_gradient(linear_bias_gradient(gradient));
}

at::Tensor ColumnLinear::forward(const at::Tensor& input) const {
  return local_.forward(input, /*adds_bias=*/true);
}

at::Tensor ColumnLinear::backward(const at::Tensor& gradient, const at::Tensor& input) const {
  at::Tensor input_gradient = local_.input_gradient(gradient);
  Pending sum = group_.all_reduce(input_gradient);  // hidden behind the weight's product
  local_.add_parameter_gradients(gradient, input);
  sum.wait();
  return input_gradient;
}

at::Tensor RowLinear::forward(const at::Tensor& input) const {
  // One rank adds the bias, so the sum has it once and it needs no pass of its own.
  at::Tensor output = local_.forward(input, /*adds_bias=*/group_.rank() == 0);
  group_.all_reduce(output).wait();
  return output;
}

at::Tensor RowLinear::backward(const at::Tensor& gradient, const at::Tensor& input) const {
  local_.add_parameter_gradients(gradient, input);
  return local_.input_gradient(gradient);
}

}  // namespace braid
