#include "parallel/expert/shared_expert.h"

#include <ATen/ops/sigmoid_backward.h>

#include "kernels/experts.h"

namespace braid {

SharedExpert::SharedExpert(const SharedExpertSpec& spec, const LayerContext& context)
    : up_(spec.up, LocalLoraLinear::Tokens::all, context),
      down_(spec.down, LocalLoraLinear::Tokens::all, context),
      kernels_(context.kernels) {
  if (spec.gate) gate_.emplace(*spec.gate, LocalLoraLinear::Tokens::all, context);
}

SharedExpert::Saved SharedExpert::forward_up(const at::Tensor& tokens, const Batch& batch) const {
  Saved saved{up_.forward(tokens, batch)};
  if (gate_) saved.gates = gate_->forward(tokens, batch).flatten().to(at::kFloat).sigmoid_();
  return saved;
}

at::Tensor SharedExpert::activate(const Saved& saved) const {
  return gate_ ? weighted_swiglu(kernels_, saved.pre_act, saved.gates)
               : activation_forward(kernels_, Activation::swiglu, saved.pre_act);
}

at::Tensor SharedExpert::forward_down(const Saved& saved, const Batch& batch) const {
  return down_.forward(activate(saved), batch);
}

SharedExpert::Saved SharedExpert::backward_down(const at::Tensor& gradient, const Saved& saved,
                                                const Batch& batch) const {
  const at::Tensor d_inner = down_.backward(gradient, activate(saved), batch);
  if (!gate_) return {activation_backward(kernels_, Activation::swiglu, saved.pre_act, d_inner)};
  const at::Tensor d_gates =
      weighted_swiglu_backward(kernels_, saved.pre_act, saved.gates, d_inner);
  return {saved.pre_act, at::sigmoid_backward(d_gates, saved.gates)};
}

at::Tensor SharedExpert::backward_up(const Saved& gradients, const at::Tensor& tokens,
                                     const Batch& batch) const {
  at::Tensor dgrad = up_.backward(gradients.pre_act, tokens, batch);
  if (!gate_) return dgrad;
  return gate_->backward(gradients.gates.to(tokens.scalar_type()).unsqueeze(1), tokens, batch,
                         dgrad);
}

}  // namespace braid
