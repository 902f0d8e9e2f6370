#include "runtime/health/non_finite.h"

#include <map>

#include "parallel/comm/gather.h"
#include "utils/json_text.h"

namespace braid {

NonFiniteSearch::NonFiniteSearch(const ParameterSet& parameters,
                                 const DistributedDataParallel& model, int64_t step)
    : parameters_(parameters), model_(model), step_(step) {
  model.await_weights();
  for (const Parameter& parameter : parameters) {
    check(Phase::weights, 0, "the weight " + parameter.placement().name,
          held_part(model.weights(), parameter));
  }
}

at::Tensor NonFiniteSearch::held_part(const at::Tensor& flat, const Parameter& parameter) const {
  const Span span = model_.layout().held_span(parameter);
  return flat.narrow(0, span.offset, span.length);
}

void NonFiniteSearch::check_output(int64_t place, const std::string& layer,
                                   const at::Tensor& output) {
  check(Phase::forward, place, "the output of " + layer, output);
  if (!output.requires_grad()) return;
  output.register_hook([this, place, layer](const at::Tensor& gradient) {
    check(Phase::backward, -place, "the gradient of the output of " + layer, gradient);
  });
}

void NonFiniteSearch::check(Phase phase, int64_t order, const std::string& where,
                            const at::Tensor& tensor) {
  const std::tuple spot(phase, order, where);
  if ((!first_ || spot < *first_) && !tensor.detach().isfinite().all().item<bool>()) first_ = spot;
}

std::optional<NonFiniteSearch::Finding> NonFiniteSearch::finish() {
  for (const Parameter& parameter : parameters_) {
    // The norm sums squares, which overflow long before the gradient does.
    check(Phase::gradients, 0, "the squared gradient of " + parameter.placement().name,
          held_part(model_.gradients(), parameter).square().sum());
  }
  const std::vector<std::string> all =
      gather_text(model_.mesh().world(), model_.mesh().device(), first_ ? json_text(*first_) : "");
  std::map<decltype(first_)::value_type, std::vector<int>> ranks_by_spot;
  for (int rank = 0; rank < std::ssize(all); ++rank) {
    if (!all[rank].empty()) ranks_by_spot[Json::parse(all[rank])].push_back(rank);
  }
  if (ranks_by_spot.empty()) return {};
  const auto& [spot, ranks] = *ranks_by_spot.begin();
  return Finding{step_, std::get<std::string>(spot), ranks};
}

}  // namespace braid
