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
  return local_.forward(stream_.gather(input).get(), /*adds_bias=*/true);
}

at::Tensor ColumnLinear::backward(const at::Tensor& gradient, const at::Tensor& input) const {
  if (sink_.defers()) {
    sink_.add([=, this] { local_.add_parameter_gradients(gradient, stream_.gather(input).get()); });
    return stream_.sum(local_.input_gradient(gradient)).get();
  }
  // Each collective hides behind the product that does not need it.
  Arriving whole_input = stream_.gather(input);
  Arriving input_gradient = stream_.sum(local_.input_gradient(gradient));
  local_.add_parameter_gradients(gradient, whole_input.get());
  return input_gradient.get();
}

at::Tensor RowLinear::forward(const at::Tensor& input) const {
  return stream_.sum(local_.forward(input, adds_bias_)).get();
}

at::Tensor RowLinear::backward(const at::Tensor& gradient, const at::Tensor& input) const {
  const at::Tensor whole = stream_.gather(gradient).get();
  if (sink_.defers()) {
    sink_.add([=, this] { local_.add_parameter_gradients(stream_.gather(gradient).get(), input); });
  } else {
    local_.add_parameter_gradients(whole, input);
  }
  return local_.input_gradient(whole).view(input.sizes());
}

}  // namespace braid
