#include "parallel/expert/moe_layer.h"

#include <ATen/ops/stack.h>

#include "kernels/experts.h"
#include "parallel/fp8_scales.h"

namespace braid {
namespace {

std::vector<ExpertLora> expert_loras(const std::vector<AdapterSpec>& specs,
                                     const LayerContext& context) {
  std::vector<ExpertLora> loras;
  loras.reserve(specs.size());
  for (const AdapterSpec& spec : specs) loras.emplace_back(spec, context);
  return loras;
}

double expert_lora_dropout(const MoESpec& spec) {
  const auto& adapters = spec.up_adapters.empty() ? spec.down_adapters : spec.up_adapters;
  return adapters.empty() ? 0 : adapters.front().dropout;
}

}  // namespace

MoELayer::MoELayer(const std::string& layer, const MoESpec& spec, const LayerContext& context)
    : context_(context),
      region_(context),
      router_(layer, spec, context),
      up_(context.parameters.declare(spec.up)),
      up_bias_(spec.biases ? std::optional(ExpertUpBias(spec.biases->up, context)) : std::nullopt),
      up_loras_(expert_loras(spec.up_adapters, context)),
      down_(context.parameters.declare(spec.down)),
      down_bias_(spec.biases ? std::optional(ExpertDownBias(spec.biases->down, context))
                             : std::nullopt),
      down_loras_(expert_loras(spec.down_adapters, context)),
      lora_dropout_(expert_lora_dropout(spec), "lora", context),
      local_experts_(divide(spec.routing.experts, context.mesh.expert().size())),
      swiglu_(spec.swiglu) {
  if (spec.shared) shared_.emplace(*spec.shared, context);
}

MoELayer::Inner MoELayer::forward_up(const at::Tensor& input, const Batch& batch) const {
  const Kernels kernels = context_.kernels;
  const at::Tensor tokens = all_tokens(input);
  const Router::Choice choice = router_.forward(tokens, batch);
  TokenDispatcher dispatcher(choice.expert_ids, choice.probabilities.size(1), context_);
  const Dropout mask = dispatch_lora_dropout(dispatcher, choice, batch);
  ArrivingRows arriving = dispatcher.dispatch(tokens, choice.weights);
  const SharedExpert::Saved shared =
      shared_ ? shared_->forward_up(tokens, batch) : SharedExpert::Saved();
  const GemmOperand up = operand(up_, /*sums_rows=*/false);
  const auto [rows, weights] = arriving.get();
  Inner inner{std::make_shared<Routed>(Routed{choice, std::move(dispatcher), rows, weights, mask}),
              {},
              shared};
  const Routed& routed = *inner.routed;
  run_experts(routed, [&] {
    inner.values.pre_act = grouped_gemm(kernels, routed.rows, up, routed.dispatcher.groups());
    for (const ExpertLora& lora : up_loras_)
      lora.forward(routed.rows, inner.values.pre_act, routed.lora_rows());
    if (up_bias_) up_bias_->forward(inner.values.pre_act, routed.dispatcher.groups());
    inner.values.post_act = weighted_swiglu(kernels, inner.values.pre_act, routed.weights, swiglu_);
  });
  return inner;
}

at::Tensor MoELayer::forward_down(const Inner& inner, const at::Tensor& input,
                                  const Batch& batch) const {
  const TokenDispatcher& dispatcher = inner.routed->dispatcher;
  const GemmOperand down = operand(down_, /*sums_rows=*/true);
  at::Tensor rows;
  run_experts(*inner.routed, [&] {
    rows = grouped_gemm(context_.kernels, inner.values.post_act, down, dispatcher.groups());
    for (const ExpertLora& lora : down_loras_)
      lora.forward(inner.values.post_act, rows, inner.routed->lora_rows());
  });
  ArrivingRows returning = dispatcher.combine({std::move(rows)});
  const at::Tensor shared = shared_ ? shared_->forward_down(inner.shared, batch) : at::Tensor();
  const at::Tensor partial =
      unpermute_sum(context_.kernels, returning.get().values, dispatcher.row_map());
  if (shared_) partial.add_(shared);
  if (down_bias_) down_bias_->forward(partial, inner.routed->choice);
  return region_.reduce(partial).get().view_as(input);
}

at::Tensor MoELayer::backward(const at::Tensor& gradient, const at::Tensor& input, Inner inner,
                              const Batch& batch) const {
  const Kernels kernels = context_.kernels;
  const Routed& routed = *inner.routed;
  const TokenDispatcher& dispatcher = routed.dispatcher;
  ActivationPair& values = inner.values;
  const at::Tensor d_all = all_tokens(gradient);
  ArrivingRows arriving = dispatcher.dispatch(d_all);
  const at::Tensor from_bias =
      down_bias_ ? down_bias_->backward(d_all, routed.choice) : at::Tensor();
  if (shared_) inner.shared = shared_->backward_down(d_all, inner.shared, batch);
  const GemmOperand up = operand(up_, /*sums_rows=*/true);
  const GemmOperand down = operand(down_, /*sums_rows=*/false);
  const at::Tensor d_outputs = arriving.get().values;

  // The return all-to-all overlaps the wgrad GEMMs.
  ArrivingRows returning = dispatcher.combine(expert_gradients(d_outputs, inner, up, down));
  if (up_bias_) up_bias_->backward(values.pre_act, dispatcher.groups());
  add_wgrad(down_, std::exchange(values.post_act, {}), d_outputs, inner.routed);
  add_wgrad(up_, std::exchange(values.pre_act, {}), routed.rows, inner.routed);
  const at::Tensor tokens = all_tokens(input);
  at::Tensor from_shared;
  if (shared_) from_shared = shared_->backward_up(std::exchange(inner.shared, {}), tokens, batch);
  const ExpertRows returned = returning.get();
  const at::Tensor d_tokens = unpermute_sum(kernels, returned.values, dispatcher.row_map());
  if (shared_) d_tokens.add_(std::exchange(from_shared, {}));
  const at::Tensor per_slot = returned.weights.take(dispatcher.row_map());
  if (from_bias.defined()) per_slot.add_(from_bias);
  const at::Tensor partial = router_.backward(per_slot, d_tokens, tokens, routed.choice, batch);
  return region_.reduce(partial).get().view_as(input);
}

ExpertRows MoELayer::expert_gradients(const at::Tensor& d_outputs, Inner& inner,
                                      const GemmOperand& up, const GemmOperand& down) const {
  const Kernels kernels = context_.kernels;
  const Routed& routed = *inner.routed;
  const GroupOffsets& groups = routed.dispatcher.groups();
  ActivationPair& values = inner.values;
  ExpertRows d_rows;
  run_experts(routed, [&] {
    if (!values.post_act.defined())
      values.post_act = weighted_swiglu(kernels, values.pre_act, routed.weights, swiglu_);
    at::Tensor d_inner = grouped_gemm(kernels, d_outputs, down, groups);
    for (const ExpertLora& lora : down_loras_)
      d_inner = lora.backward(d_outputs, values.post_act, d_inner, routed.lora_rows());
    d_rows.weights = weighted_swiglu_backward(kernels, values.pre_act, routed.weights,
                                              std::exchange(d_inner, {}), swiglu_);
    d_rows.values = grouped_gemm(kernels, values.pre_act, up, groups);
    for (const ExpertLora& lora : up_loras_)
      d_rows.values = lora.backward(values.pre_act, routed.rows, d_rows.values, routed.lora_rows());
  });
  return d_rows;
}

Dropout MoELayer::dispatch_lora_dropout(const TokenDispatcher& dispatcher,
                                        const Router::Choice& choice, const Batch& batch) const {
  Dropout mask = lora_dropout_.gathered_mask(batch);
  if (mask.rate == 0) return mask;
  const at::Tensor samples = mask.sample_ids.unsqueeze(1).expand_as(mask.places);
  const auto [tokens, experts] =
      dispatcher.dispatch(at::stack({samples, mask.places}, 2).flatten(0, 1), choice.expert_ids)
          .get();
  if (tokens.size(0) == 0) return {};
  mask.sample_ids = tokens.select(1, 0).contiguous();
  mask.places = experts.add(tokens.select(1, 1), choice.probabilities.size(1)).unsqueeze(1);
  return mask;
}

GemmOperand MoELayer::operand(const Parameter& stacked, bool sums_rows) const {
  Fp8Scales* const fp8 = context_.fp8;
  GemmOperand flat = stacked.weight();
  if (fp8 != nullptr && fp8->casts_experts())
    flat = fp8->weight(context_.kernels, fp8->index_of(stacked.placement().name), flat.values,
                       sums_rows);
  return flat.as(sums_rows ? by_expert(flat.values) : by_expert(flat.values).mT());
}

void MoELayer::add_wgrad(const Parameter& stacked, const at::Tensor& inner, const at::Tensor& outer,
                         const std::shared_ptr<const Routed>& routed) const {
  if (stacked.is_frozen()) return;
  const auto wgrad = [=, this, &stacked] {
    const at::Tensor sums = by_expert(stacked.gradient());
    run_experts(*routed, [&] {
      accumulate_grouped_wgrad(context_.kernels, sums, inner, outer, routed->dispatcher.groups());
    });
    stacked.mark_grad_ready();
  };
  WgradStore& wgrad_store = context_.parameters.wgrad_store();
  wgrad_store.defers() ? wgrad_store.add(wgrad) : wgrad();
}

void MoELayer::run_experts(const Routed& routed, const std::function<void()>& work) const {
  if (context_.mesh.expert().size() == 1) return work();
  const double load =
      static_cast<double>(routed.rows.size(0)) / static_cast<double>(routed.dispatcher.rows_sent());
  context_.mesh.watchers().during({.kind = Activity::Kind::experts, .expert_load = load}, work);
}

}  // namespace braid
