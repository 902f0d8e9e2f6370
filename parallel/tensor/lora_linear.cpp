#include "parallel/tensor/lora_linear.h"

namespace braid {
namespace {

std::unique_ptr<LoraFactors> lora_factors_of(const AffineSpec& spec, const LayerContext& context) {
  if (spec.adapters.empty()) return nullptr;
  return std::make_unique<LoraFactors>(spec.weight, spec.adapters,
                                       SequenceParallelRegion(context).is_split(), context);
}

DropoutSite lora_dropout_of(const AffineSpec& spec, const LayerContext& context) {
  return {spec.adapters.empty() ? 0 : spec.adapters.front().dropout, "lora", context};
}

at::Tensor by_token(const at::Tensor& tensor) { return tensor.view({-1, tensor.size(-1)}); }

}  // namespace

LoraColumnLinear::LoraColumnLinear(const AffineSpec& spec, const LayerContext& context)
    : base_(spec, context),
      region_(context),
      lora_(lora_factors_of(spec, context)),
      dropout_(lora_dropout_of(spec, context)),
      kernels_(context.kernels) {}

at::Tensor LoraColumnLinear::forward(const at::Tensor& input, const Batch& batch,
                                     LinearSaved& saved) const {
  saved.input = needs_input() ? input : at::Tensor();
  if (!lora_) return base_.forward(input);
  Arriving hidden = region_.gather_to_keep(lora_->forward_a(by_token(input), dropout_.mask(batch)));
  at::Tensor output = base_.forward(apply_epilogue(kernels_, input, base_.input_epilogue()));
  saved.lora_hidden = hidden.get();
  lora_->forward_b(saved.lora_hidden, by_token(output));
  return output;
}

ActivationPair LoraColumnLinear::forward(const at::Tensor& input, const Batch& batch,
                                         LinearSaved& saved, Activation activation,
                                         const Epilogue& epilogue) const {
  saved.input = needs_input() ? input : at::Tensor();
  if (!lora_) return base_.forward(input, activation, epilogue);
  const at::Tensor pre_act = forward(input, batch, saved);
  return {pre_act, activation_forward(kernels_, activation, pre_act, epilogue)};
}

at::Tensor LoraColumnLinear::backward(const at::Tensor& gradient, const Batch& batch,
                                      const LinearSaved& saved) const {
  if (!lora_) return base_.backward(gradient, saved.input);
  Arriving hidden_gradient = region_.reduce(lora_->dgrad_b(by_token(gradient)));
  lora_->wgrad_b(by_token(gradient), saved.lora_hidden);
  const at::Tensor dgrad =
      base_.backward(apply_epilogue(kernels_, gradient, base_.gradient_epilogue()), {});
  return lora_
      ->backward_a(hidden_gradient.get(), by_token(saved.input), dropout_.mask(batch),
                   by_token(dgrad))
      .view_as(dgrad);
}

LoraRowLinear::LoraRowLinear(const AffineSpec& spec, const LayerContext& context)
    : base_(spec, context),
      region_(context),
      lora_(lora_factors_of(spec, context)),
      dropout_(lora_dropout_of(spec, context)),
      first_input_(static_cast<int>(spec.weight.slices.front().begin)),
      kernels_(context.kernels) {}

Dropout LoraRowLinear::mask(const Batch& batch) const {
  Dropout mask = dropout_.gathered_mask(batch);
  mask.first_column = first_input_;
  return mask;
}

Arriving LoraRowLinear::start_hidden(const at::Tensor& input, const Batch& batch) const {
  return region_.reduce(lora_->forward_a(by_token(input), mask(batch)));
}

at::Tensor LoraRowLinear::forward_with(
    const at::Tensor& input, const Batch& batch, LinearSaved& saved,
    c10::function_ref<at::Tensor(const at::Tensor&)> run_base) const {
  if (!lora_) {
    const at::Tensor kept = base_.to_save(input);
    saved.input = needs_input() ? kept : at::Tensor();
    return run_base(input);
  }
  Arriving hidden = start_hidden(input, batch);
  at::Tensor output = run_base(apply_epilogue(kernels_, input, base_.input_epilogue()));
  saved = {input, hidden.get()};
  lora_->forward_b(saved.lora_hidden, by_token(output));
  return output;
}

at::Tensor LoraRowLinear::forward(const at::Tensor& input, const Batch& batch,
                                  LinearSaved& saved) const {
  return forward_with(input, batch, saved,
                      [&](const at::Tensor& cast) { return base_.forward(cast); });
}

at::Tensor LoraRowLinear::add_forward(const at::Tensor& input, const Batch& batch,
                                      LinearSaved& saved, const at::Tensor& residual,
                                      const Dropout& dropout) const {
  if (dropout.rate == 0) {
    return forward_with(input, batch, saved, [&](const at::Tensor& cast) {
      return base_.add_forward(cast, residual, {});
    });
  }
  at::Tensor output = forward(input, batch, saved);
  add_dropout(kernels_, residual, output, dropout);
  return output;
}

at::Tensor LoraRowLinear::backward(const at::Tensor& gradient, const Batch& batch,
                                   const LinearSaved& saved) const {
  if (!lora_) return by_token(base_.backward(gradient, saved.input));
  lora_->wgrad_b(by_token(gradient), saved.lora_hidden.defined()
                                         ? saved.lora_hidden
                                         : start_hidden(saved.input, batch).get());
  Arriving hidden_gradient = region_.gather_to_keep(lora_->dgrad_b(by_token(gradient)));
  const at::Tensor dgrad =
      base_.backward(apply_epilogue(kernels_, gradient, base_.gradient_epilogue()), {});
  return lora_->backward_a(hidden_gradient.get(), by_token(saved.input), mask(batch),
                           by_token(dgrad));
}

at::Tensor LoraRowLinear::backward(const at::Tensor& gradient, const Batch& batch,
                                   const LinearSaved& saved, Activation activation,
                                   const at::Tensor& pre_act, const Epilogue& epilogue) const {
  if (!lora_) return base_.backward(gradient, {pre_act, saved.input}, activation, epilogue);
  const at::Tensor dgrad = backward(gradient, batch, saved).view_as(saved.input);
  return activation_backward(kernels_, activation, pre_act, dgrad, epilogue);
}

LocalLoraLinear::LocalLoraLinear(const AffineSpec& spec, Tokens tokens, const LayerContext& context)
    : parameters_(spec, context),
      lora_(lora_factors_of(spec, context)),
      dropout_(lora_dropout_of(spec, context)),
      tokens_(tokens),
      first_input_(
          static_cast<int>(spec.weight.split_dimension > 0 ? spec.weight.slices.front().begin : 0)),
      // Tensor ranks that repeat a GEMM must get the same bits.
      kernels_(spec.weight.has_tensor_copies() && context.mesh.tensor().size() > 1
                   ? context.kernels.untuned()
                   : context.kernels) {}

Dropout LocalLoraLinear::mask(const Batch& batch) const {
  Dropout mask = tokens_ == Tokens::all ? dropout_.gathered_mask(batch) : dropout_.mask(batch);
  mask.first_column = first_input_;
  return mask;
}

at::Tensor LocalLoraLinear::forward(const at::Tensor& input, const Batch& batch) const {
  at::Tensor output =
      linear_forward(kernels_, input, parameters_.weight().weight(), parameters_.bias_values());
  if (lora_) lora_->forward_b(lora_->forward_a(input, mask(batch)), output);
  return output;
}

at::Tensor LocalLoraLinear::backward(const at::Tensor& gradient, const at::Tensor& input,
                                     const Batch& batch, const at::Tensor& addend) const {
  const Parameter& weight = parameters_.weight();
  at::Tensor dgrad = linear_forward(kernels_, gradient, weight.weight().t(), {}, addend);
  if (!weight.is_frozen()) accumulate_wgrad(kernels_, weight.gradient(), gradient, input);
  weight.mark_grad_ready();
  if (const Parameter* const bias = parameters_.bias(); bias != nullptr)
    bias->add_gradient(gradient.sum(0, /*keepdim=*/false, at::kFloat));
  if (!lora_) return dgrad;
  lora_->wgrad_b(gradient, lora_->forward_a(input, mask(batch)));
  return lora_->backward_a(lora_->dgrad_b(gradient), input, mask(batch), dgrad);
}

}  // namespace braid
