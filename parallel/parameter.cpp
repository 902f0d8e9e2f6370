#include "parallel/parameter.h"

#include <utility>

#include "parallel/weight_init.h"

namespace braid {

Parameter::Parameter(Placement placement, int layer, at::Tensor adopted)
    : placement_(std::move(placement)), layers_{layer}, adopted_(std::move(adopted)) {}

void Parameter::initialise(const at::Tensor& values, Interval range,
                           std::optional<uint64_t> seed) const {
  if (is_adopted()) {
    adopted_.set_data(values.view(adopted_.sizes()).copy_(adopted_.variable_data()));
  } else if (seed) {
    random_weights (*seed)(placement_, range, values);
  }
}

void Parameter::add_gradient(const at::Tensor& term) const {
  if (is_frozen()) return;
  gradient().add_(term);
  mark_grad_ready();
}

const Parameter& ParameterSet::declare_buffer(Placement placement) {
  placement.is_frozen = true;
  return buffers_.emplace_back(std::move(placement), layers_, at::Tensor());
}

const Parameter& ParameterSet::declare(Placement placement, const at::Tensor& adopted) {
  placement.is_frozen = placement.is_frozen || use_ == Use::inference;
  std::deque<Parameter>& list = placement.is_frozen ? frozen_ : trained_;
  for (Parameter& known : list) {
    const bool same_tensor = adopted.defined() && known.adopted_.is_same(adopted);
    if (known.placement().name != placement.name && !same_tensor) continue;
    require(known.placement().shape == placement.shape && known.adopted_.is_same(adopted),
            "two different parameters are named ", placement.name);
    known.layers_.push_back(layers_);
    return known;
  }
  return list.emplace_back(std::move(placement), layers_, adopted);
}

}  // namespace braid
