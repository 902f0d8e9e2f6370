#include "parallel/expert/moe_layer.h"

#include "kernels/experts.h"

namespace braid {

MoELayer::MoELayer(const std::string& layer, const MoESpec& spec, const LayerContext& context)
    : context_(context),
      region_(context),
      router_(layer, spec, context),
      up_(context.parameters.declare(spec.up)),
      down_(context.parameters.declare(spec.down)),
      local_experts_(divide(spec.routing.experts, context.mesh.expert().size())) {}

MoELayer::Inner MoELayer::forward_up(const at::Tensor& input, const Batch& batch) const {
  const Kernels kernels = context_.kernels;
  const at::Tensor tokens = all_tokens(input);
  const Router::Choice choice = router_.forward(tokens, batch);
  TokenDispatcher dispatcher(choice.expert_ids, choice.probabilities.size(1), context_);
  Arriving rows = dispatcher.dispatch_tokens(tokens);
  Arriving weights = dispatcher.dispatch_weights(choice.weights);
  const at::Tensor up = by_expert(up_.weight());
  Inner inner{
      std::make_shared<Routed>(Routed{choice, std::move(dispatcher), rows.get(), weights.get()})};
  const Routed& routed = *inner.routed;
  run_experts(routed, [&] {
    inner.values.pre_act = grouped_gemm(kernels, routed.rows, up.mT(), routed.dispatcher.groups());
    inner.values.post_act = weighted_swiglu(kernels, inner.values.pre_act, routed.weights);
  });
  return inner;
}

at::Tensor MoELayer::forward_down(const Inner& inner, const at::Tensor& input) const {
  const TokenDispatcher& dispatcher = inner.routed->dispatcher;
  const at::Tensor down = by_expert(down_.weight());
  at::Tensor rows;
  run_experts(*inner.routed, [&] {
    rows = grouped_gemm(context_.kernels, inner.values.post_act, down, dispatcher.groups());
  });
  rows = dispatcher.combine(rows).get();
  const at::Tensor partial = unpermute_sum(context_.kernels, rows, dispatcher.row_map());
  return region_.reduce(partial).get().view_as(input);
}

at::Tensor MoELayer::backward(const at::Tensor& gradient, const at::Tensor& input, Inner inner,
                              const Batch& batch) const {
  const Kernels kernels = context_.kernels;
  const Routed& routed = *inner.routed;
  const TokenDispatcher& dispatcher = routed.dispatcher;
  ActivationPair& values = inner.values;
  const at::Tensor up = by_expert(up_.weight());
  const at::Tensor down = by_expert(down_.weight());
  const at::Tensor d_outputs = dispatcher.dispatch_tokens(all_tokens(gradient)).get();
  at::Tensor d_weights;
  at::Tensor d_rows;
  run_experts(routed, [&] {
    if (!values.post_act.defined())
      values.post_act = weighted_swiglu(kernels, values.pre_act, routed.weights);
    d_weights =
        weighted_swiglu_backward(kernels, values.pre_act, routed.weights,
                                 grouped_gemm(kernels, d_outputs, down.mT(), dispatcher.groups()));
    d_rows = grouped_gemm(kernels, values.pre_act, up, dispatcher.groups());
  });

  // The return all-to-all overlaps the wgrad GEMMs.
  Arriving rows_back = dispatcher.combine(std::exchange(d_rows, {}));
  Arriving weights_back = dispatcher.combine(d_weights);
  add_wgrad(down_, std::exchange(values.post_act, {}), d_outputs, inner.routed);
  add_wgrad(up_, std::exchange(values.pre_act, {}), routed.rows, inner.routed);
  const at::Tensor d_tokens = unpermute_sum(kernels, rows_back.get(), dispatcher.row_map());
  const at::Tensor per_slot = weights_back.get().take(dispatcher.row_map());
  const at::Tensor partial =
      router_.backward(per_slot, d_tokens, all_tokens(input), routed.choice, batch);
  return region_.reduce(partial).get().view_as(input);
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
