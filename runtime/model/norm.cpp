#include "runtime/model/norm.h"

namespace braid {

Norm::Norm(const std::optional<AffineSpec>& spec, double eps, float gain_offset,
           const LayerContext& context)
    : parameters_(spec ? std::optional(Affine(*spec, context)) : std::nullopt),
      eps_(eps),
      gain_offset_(gain_offset),
      kernels_(context.kernels) {}

at::Tensor Norm::forward(const at::Tensor& input, Saved& saved, const Epilogue& epilogue) const {
  const NormOutput result = parameters_
                                ? norm_forward(kernels_, input, weights_of(*parameters_), epilogue)
                                : NormOutput{apply_epilogue(kernels_, input, epilogue)};
  saved = {input, result.statistics};
  return result.output;
}

at::Tensor Norm::add_forward(const at::Tensor& residual, const at::Tensor& branch,
                             const Dropout& dropout, Saved& saved, const Epilogue& epilogue) const {
  if (!parameters_) {
    add_dropout(kernels_, residual, branch, dropout);
    return forward(branch, saved, epilogue);
  }
  const NormOutput result =
      add_norm_forward(kernels_, residual, branch, dropout, weights_of(*parameters_), epilogue);
  saved = {branch, result.statistics};
  return result.output;
}

at::Tensor Norm::backward(const at::Tensor& gradient, const at::Tensor& bypass, const Saved& saved,
                          const Epilogue& epilogue) const {
  if (parameters_) return run_backward(*parameters_, {gradient, bypass}, saved, epilogue);
  if (bypass.defined()) add_dropout(kernels_, bypass.view_as(gradient), gradient, {});
  return apply_epilogue(kernels_, gradient, epilogue);
}

at::Tensor Norm::backward_apart(const at::Tensor& gradient, const Saved& saved,
                                const Epilogue& epilogue) const {
  if (!parameters_) return apply_epilogue(kernels_, gradient, epilogue);
  return run_backward(*parameters_,
                      {.output = gradient, .input = gradient.new_empty(gradient.sizes())}, saved,
                      epilogue);
}

at::Tensor Norm::run_backward(const Affine& parameters, NormGradients gradients, const Saved& saved,
                              const Epilogue& epilogue) const {
  const Parameter& weight = parameters.weight();
  const Parameter* const bias = parameters.bias();
  gradients.weight = weight.gradient();
  gradients.centered = bias != nullptr;
  if (bias != nullptr) gradients.bias = bias->gradient();
  gradients.gain_offset = gain_offset_;
  at::Tensor result =
      norm_backward(kernels_, saved.input, saved.statistics, weight.weight(), gradients, epilogue);
  weight.mark_grad_ready();
  if (bias != nullptr) bias->mark_grad_ready();
  return result;
}

}  // namespace braid
