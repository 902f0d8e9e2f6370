#include "parallel/expert/mixture.h"

#include "kernels/experts.h"

namespace braid {

Mixture::Mixture(const std::string& layer, const MixtureSpec& spec, const LayerContext& context)
    : context_(context),
      stream_(context),
      router_(layer, spec, context),
      up_(context.parameters.declare(spec.up)),
      down_(context.parameters.declare(spec.down)),
      held_experts_(divide(spec.routing.experts, context.mesh.expert().size())) {}

Mixture::Inner Mixture::expand(const at::Tensor& input, const Batch& batch) const {
  const Kernels kernels = context_.kernels;
  const at::Tensor tokens = all_tokens(input);
  const Router::Choice choice = router_.forward(tokens, batch);
  Dispatch dispatch(choice.picks, choice.probabilities.size(1), context_);
  Arriving rows = dispatch.send_tokens(tokens);
  Arriving weights = dispatch.send_numbers(choice.weights);
  const at::Tensor up = by_expert(up_.weight());
  Inner inner{
      std::make_shared<Routed>(Routed{choice, std::move(dispatch), rows.get(), weights.get()})};
  const Routed& routed = *inner.routed;
  at_experts(routed, [&] {
    inner.values.before = grouped_product(kernels, routed.rows, up.mT(), routed.dispatch.groups());
    inner.values.after = weighted_swiglu(kernels, inner.values.before, routed.weights);
  });
  return inner;
}

at::Tensor Mixture::contract(const Inner& inner, const at::Tensor& input) const {
  const Dispatch& dispatch = inner.routed->dispatch;
  const at::Tensor down = by_expert(down_.weight());
  at::Tensor rows;
  at_experts(*inner.routed, [&] {
    rows = grouped_product(context_.kernels, inner.values.after, down, dispatch.groups());
  });
  rows = dispatch.send_back(rows).get();
  return stream_.sum(sum_rows(context_.kernels, rows, dispatch.places())).get().view_as(input);
}

at::Tensor Mixture::backward(const at::Tensor& gradient, const at::Tensor& input, Inner inner,
                             const Batch& batch) const {
  const Kernels kernels = context_.kernels;
  const Routed& routed = *inner.routed;
  const Dispatch& dispatch = routed.dispatch;
  Activated& values = inner.values;
  const at::Tensor up = by_expert(up_.weight());
  const at::Tensor down = by_expert(down_.weight());
  const at::Tensor of_outputs = dispatch.send_tokens(all_tokens(gradient)).get();
  at::Tensor of_weights;
  at::Tensor of_rows;
  at_experts(routed, [&] {
    if (!values.after.defined())
      values.after = weighted_swiglu(kernels, values.before, routed.weights);
    of_weights = weighted_swiglu_backward(
        kernels, values.before, routed.weights,
        grouped_product(kernels, of_outputs, down.mT(), dispatch.groups()));
    of_rows = grouped_product(kernels, values.before, up, dispatch.groups());
  });

  // The way back hides behind the products that nothing waits for.
  Arriving rows_back = dispatch.send_back(std::exchange(of_rows, {}));
  Arriving weights_back = dispatch.send_back(of_weights);
  add_gradient(down_, std::exchange(values.after, {}), of_outputs, inner.routed);
  add_gradient(up_, std::exchange(values.before, {}), routed.rows, inner.routed);
  const at::Tensor of_tokens = sum_rows(kernels, rows_back.get(), dispatch.places());
  const at::Tensor by_pick = weights_back.get().take(dispatch.places());
  return stream_.sum(router_.backward(by_pick, of_tokens, all_tokens(input), routed.choice, batch))
      .get()
      .view_as(input);
}

void Mixture::add_gradient(const Parameter& stacked, const at::Tensor& inner,
                           const at::Tensor& outer,
                           const std::shared_ptr<const Routed>& routed) const {
  if (stacked.is_frozen()) return;
  const auto product = [=, this, &stacked] {
    const at::Tensor sums = by_expert(stacked.gradient());
    at_experts(*routed, [&] {
      add_grouped_products(context_.kernels, sums, inner, outer, routed->dispatch.groups());
    });
    stacked.finish_use();
  };
  GradientSink& sink = context_.parameters.sink();
  sink.defers() ? sink.add(product) : product();
}

void Mixture::at_experts(const Routed& routed, const std::function<void()>& work) const {
  if (context_.mesh.expert().size() == 1) return work();
  const double load =
      static_cast<double>(routed.rows.size(0)) / static_cast<double>(routed.dispatch.rows_given());
  context_.mesh.watchers().during({.kind = Activity::Kind::experts, .expert_load = load}, work);
}

}  // namespace braid
