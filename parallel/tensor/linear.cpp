#include "parallel/tensor/linear.h"

namespace braid {
namespace {

using Role = Fp8Scales::Role;

const Parameter* declare(const Placement& placement, const LayerContext& context) {
  return &context.parameters.declare(
      placement.with_sequence_parallel(SequenceParallelRegion(context).is_split()));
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

Epilogue LocalLinear::input_epilogue() const {
  return fp8_ != nullptr ? fp8_->epilogue(matrix_, Role::input) : Epilogue();
}

Epilogue LocalLinear::gradient_epilogue() const {
  Epilogue epilogue = fp8_ != nullptr ? fp8_->epilogue(matrix_, Role::gradient) : Epilogue();
  if (parameters_.bias() != nullptr) epilogue.column_sums = parameters_.bias()->gradient();
  return epilogue;
}

GemmOperand LocalLinear::input(const at::Tensor& cast_values) const {
  return fp8_ != nullptr ? fp8_->operand(matrix_, Role::input, cast_values, dtype_) : cast_values;
}

GemmOperand LocalLinear::gradient(const at::Tensor& cast_values) const {
  return fp8_ != nullptr ? fp8_->operand(matrix_, Role::gradient, cast_values, dtype_)
                         : cast_values;
}

GemmOperand LocalLinear::weight(Pass pass) const {
  const at::Tensor values = parameters_.weight().weight();
  return fp8_ != nullptr ? fp8_->weight(kernels_, matrix_, values, pass == Pass::backward) : values;
}

void LocalLinear::finish_bias_gradient() const {
  if (parameters_.bias() != nullptr) parameters_.bias()->mark_grad_ready();
}

void LocalLinear::accumulate_wgrad(const at::Tensor& its_gradient,
                                   const at::Tensor& its_input) const {
  if (parameters_.weight().is_frozen()) return;
  braid::accumulate_wgrad(kernels_, parameters_.weight().gradient(), gradient(its_gradient),
                          input(its_input));
  parameters_.weight().mark_grad_ready();
}

at::Tensor ColumnParallelLinear::forward(const at::Tensor& input) const {
  const GemmOperand whole = local_.input(region_.gather(input).get());
  return linear_forward(kernels_, whole, local_.weight(Pass::forward), local_.bias());
}

ActivationPair ColumnParallelLinear::forward(const at::Tensor& input, Activation activation,
                                             const Epilogue& epilogue) const {
  const GemmOperand whole = local_.input(region_.gather(input).get());
  return linear_and_activation(kernels_, whole, local_.weight(Pass::forward), local_.bias(),
                               activation, epilogue);
}

at::Tensor ColumnParallelLinear::backward(const at::Tensor& gradient,
                                          const at::Tensor& input) const {
  const auto start_dgrad = [&] {
    return region_.reduce(
        linear_dgrad(kernels_, local_.gradient(gradient), local_.weight(Pass::backward)));
  };
  local_.finish_bias_gradient();
  if (wgrad_store_.defers()) {
    wgrad_store_.add([=, this] { local_.accumulate_wgrad(gradient, region_.gather(input).get()); });
    return start_dgrad().get();
  }
  // The all-gather overlaps the dgrad GEMM, and the reduction the wgrad GEMM.
  Arriving whole_input = region_.gather(input);
  Arriving dgrad = start_dgrad();
  local_.accumulate_wgrad(gradient, whole_input.get());
  return dgrad.get();
}

// Only one rank adds the bias, in its GEMM, so the sum has it once without an extra kernel.
at::Tensor RowParallelLinear::local_gemm(const at::Tensor& input,
                                         const at::Tensor& residual) const {
  return linear_forward(kernels_, local_.input(input), local_.weight(Pass::forward),
                        region_.group().rank() == 0 ? local_.bias() : at::Tensor(), residual);
}

at::Tensor RowParallelLinear::forward(const at::Tensor& input) const {
  return region_.reduce(local_gemm(input, {})).get();
}

at::Tensor RowParallelLinear::add_forward(const at::Tensor& input, const at::Tensor& residual,
                                          const Dropout& dropout) const {
  if (region_.group().size() == 1 && dropout.rate == 0) return local_gemm(input, residual);
  at::Tensor output = forward(input);
  add_dropout(kernels_, residual, output, dropout);
  return output;
}

GemmOperand RowParallelLinear::add_parameter_gradients(const at::Tensor& gradient,
                                                       const at::Tensor& input) const {
  local_.finish_bias_gradient();
  const at::Tensor whole = region_.gather(gradient).get();
  if (wgrad_store_.defers()) {
    wgrad_store_.add([=, this] { local_.accumulate_wgrad(region_.gather(gradient).get(), input); });
  } else {
    local_.accumulate_wgrad(whole, input);
  }
  return local_.gradient(whole);
}

at::Tensor RowParallelLinear::backward(const at::Tensor& gradient, const at::Tensor& input) const {
  const GemmOperand whole = add_parameter_gradients(gradient, input);
  return linear_dgrad(kernels_, whole, local_.weight(Pass::backward)).view(input.sizes());
}

at::Tensor RowParallelLinear::backward(const at::Tensor& gradient, const ActivationPair& input,
                                       Activation activation, const Epilogue& epilogue) const {
  const GemmOperand whole = add_parameter_gradients(gradient, input.post_act);
  return linear_dgrad_dact(kernels_, whole, local_.weight(Pass::backward), activation,
                           input.pre_act, epilogue);
}

}  // namespace braid
