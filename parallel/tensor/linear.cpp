#include "parallel/tensor/linear.h"

namespace braid {
namespace {

using Role = Fp8Scales::Role;

const Parameter* declare(const Placement& placement, const LayerContext& context) {
  return &context.parameters.declare(placement.beside_stream(Stream(context).is_split()));
}

}  // namespace

Affine::Affine(const AffineSpec& spec, const LayerContext& context)
    : weight_(declare(spec.weight, context)),
      bias_(spec.bias ? declare(*spec.bias, context) : nullptr) {}

LocalLinear::LocalLinear(const AffineSpec& spec, const LayerContext& context)
    : parameters_(spec, context),
      kernels_(context.kernels),
      dtype_(context.dtype),
      fp8_(context.fp8),
      matrix_(fp8_ != nullptr ? fp8_->index_of(spec.weight.name) : 0) {}

Outlet LocalLinear::input_outlet() const {
  return fp8_ != nullptr ? fp8_->outlet(matrix_, Role::input) : Outlet();
}

Outlet LocalLinear::gradient_outlet() const {
  Outlet outlet = fp8_ != nullptr ? fp8_->outlet(matrix_, Role::gradient) : Outlet();
  if (parameters_.bias() != nullptr) outlet.column_sums = parameters_.bias()->gradient();
  return outlet;
}

Factor LocalLinear::input(const at::Tensor& delivered) const {
  return fp8_ != nullptr ? fp8_->factor(matrix_, Role::input, delivered, dtype_) : delivered;
}

Factor LocalLinear::gradient(const at::Tensor& delivered) const {
  return fp8_ != nullptr ? fp8_->factor(matrix_, Role::gradient, delivered, dtype_) : delivered;
}

Factor LocalLinear::weight(Pass pass) const {
  const at::Tensor values = parameters_.weight().weight();
  return fp8_ != nullptr ? fp8_->weight(kernels_, matrix_, values, pass == Pass::backward) : values;
}

void LocalLinear::finish_bias_gradient() const {
  if (parameters_.bias() != nullptr) parameters_.bias()->finish_use();
}

void LocalLinear::add_weight_gradient(const at::Tensor& its_gradient,
                                      const at::Tensor& its_input) const {
  if (parameters_.weight().is_frozen()) return;
  braid::add_weight_gradient(kernels_, parameters_.weight().gradient(), gradient(its_gradient),
                             input(its_input));
  parameters_.weight().finish_use();
}

at::Tensor ColumnLinear::forward(const at::Tensor& input) const {
  const Factor whole = local_.input(stream_.gather(input).get());
  return linear_forward(kernels_, whole, local_.weight(Pass::forward), local_.bias());
}

Activated ColumnLinear::forward(const at::Tensor& input, Activation activation,
                                const Outlet& outlet) const {
  const Factor whole = local_.input(stream_.gather(input).get());
  return linear_and_activation(kernels_, whole, local_.weight(Pass::forward), local_.bias(),
                               activation, outlet);
}

at::Tensor ColumnLinear::backward(const at::Tensor& gradient, const at::Tensor& input) const {
  const auto sum_input_gradient = [&] {
    return stream_.sum(
        linear_input_gradient(kernels_, local_.gradient(gradient), local_.weight(Pass::backward)));
  };
  local_.finish_bias_gradient();
  if (sink_.defers()) {
    sink_.add([=, this] { local_.add_weight_gradient(gradient, stream_.gather(input).get()); });
    return sum_input_gradient().get();
  }
  // Each collective hides behind the product that does not need it.
  Arriving whole_input = stream_.gather(input);
  Arriving input_gradient = sum_input_gradient();
  local_.add_weight_gradient(gradient, whole_input.get());
  return input_gradient.get();
}

RowLinear::RowLinear(const AffineSpec& spec, const LayerContext& context)
    : ParallelLinear(spec, context), tensor_(context.mesh.tensor().share()) {}

// One rank adds the bias, so the sum has it once and it needs no pass of its own.
at::Tensor RowLinear::product(const at::Tensor& input, const at::Tensor& residual) const {
  return linear_forward(kernels_, local_.input(input), local_.weight(Pass::forward),
                        tensor_.index == 0 ? local_.bias() : at::Tensor(), residual);
}

at::Tensor RowLinear::forward(const at::Tensor& input) const {
  return stream_.sum(product(input, {})).get();
}

at::Tensor RowLinear::add_forward(const at::Tensor& input, const at::Tensor& residual,
                                  const Dropout& dropout) const {
  if (tensor_.count == 1 && dropout.rate == 0) return product(input, residual);
  at::Tensor output = forward(input);
  add_dropout(kernels_, residual, output, dropout);
  return output;
}

Factor RowLinear::add_parameter_gradients(const at::Tensor& gradient,
                                          const at::Tensor& input) const {
  local_.finish_bias_gradient();
  const at::Tensor whole = stream_.gather(gradient).get();
  if (sink_.defers()) {
    sink_.add([=, this] { local_.add_weight_gradient(stream_.gather(gradient).get(), input); });
  } else {
    local_.add_weight_gradient(whole, input);
  }
  return local_.gradient(whole);
}

at::Tensor RowLinear::backward(const at::Tensor& gradient, const at::Tensor& input) const {
  const Factor whole = add_parameter_gradients(gradient, input);
  return linear_input_gradient(kernels_, whole, local_.weight(Pass::backward)).view(input.sizes());
}

at::Tensor RowLinear::backward(const at::Tensor& gradient, const Activated& input,
                               Activation activation, const Outlet& outlet) const {
  const Factor whole = add_parameter_gradients(gradient, input.after);
  return gradient_before_activation(kernels_, whole, local_.weight(Pass::backward), activation,
                                    input.before, outlet);
}

}  // namespace braid
