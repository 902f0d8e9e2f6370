#include "parallel/parameter.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/zeros.h>

#include <utility>

#include "kernels/random.h"
#include "utils/hash.h"

namespace braid {
namespace {

// Each element's index in the flat logical tensor.
at::Tensor logical_indices(const Box& box, const Shape& shape, at::Device device) {
  const at::TensorOptions options = at::device(device).dtype(at::kLong);
  at::Tensor indices = at::zeros({}, options);
  for (size_t i = 0; i < shape.size(); ++i) {
    indices = indices.mul(shape[i]).unsqueeze(-1).add(
        at::arange(box.sides[i].begin, box.sides[i].end, options));
  }
  return indices;
}

// Each element is drawn from its index in the logical tensor, so every layout gets the same one.
void draw_initial_values(const at::Tensor& values, Interval range, const Placement& placement,
                         uint64_t seed) {
  // Bounds the temporaries: within the cache on a CPU, and enough to fill a GPU.
  const int64_t batch = values.is_cuda() ? 1 << 22 : 1 << 15;
  const uint64_t key = named_key(seed, placement.name);
  for (const Tile& tile : placement.tiles(range, batch)) {
    const at::Tensor target = values.as_strided(
        tile.box.shape(), tile.strides, values.storage_offset() + tile.offset - range.begin);
    if (placement.initial.stddev == 0) {
      target.fill_(placement.initial.mean);
      continue;
    }
    target.copy_(random_normal(key, logical_indices(tile.box, placement.shape, values.device()))
                     .mul_(placement.initial.stddev)
                     .add_(placement.initial.mean));
  }
}

}  // namespace

Parameter::Parameter(Placement placement, int layer, at::Tensor adopted)
    : placement_(std::move(placement)), layers_{layer}, adopted_(std::move(adopted)) {}

void Parameter::initialise(const at::Tensor& values, Interval range,
                           std::optional<uint64_t> seed) const {
  if (is_adopted()) {
    adopted_.set_data(values.view(adopted_.sizes()).copy_(adopted_.variable_data()));
  } else if (seed) {
    draw_initial_values(values, range, placement_, *seed);
  }
}

void ParameterSet::freeze(const at::TensorOptions& options) {
  for (Parameter& parameter : parameters_) {
    const at::Tensor weight = at::zeros(parameter.placement().local_shape(), options);
    parameter.bind({.weight = [weight] { return at::Tensor(weight); },
                    .gradient = [weight] { return weight.new_zeros(weight.sizes(), at::kFloat); },
                    .mark_grad_ready = [] {},
                    .is_frozen = true});
  }
}

const Parameter& ParameterSet::declare(const Placement& placement, const at::Tensor& adopted) {
  for (Parameter& known : parameters_) {
    const bool same_tensor = adopted.defined() && known.adopted_.is_same(adopted);
    if (known.placement().name != placement.name && !same_tensor) continue;
    require(known.placement().shape == placement.shape && known.adopted_.is_same(adopted),
            "two different parameters are named ", placement.name);
    known.layers_.push_back(layers_);
    return known;
  }
  return parameters_.emplace_back(placement, layers_, adopted);
}

}  // namespace braid
