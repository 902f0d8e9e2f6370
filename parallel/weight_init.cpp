#include "parallel/weight_init.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/zeros.h>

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

}  // namespace

void draw_weights(const Placement& placement, uint64_t seed, const Box& box,
                  const at::Tensor& values) {
  const auto [mean, stddev, uniform_bound] = placement.initial;
  if (stddev == 0 && uniform_bound == 0) {
    values.fill_(mean);
    return;
  }
  const uint64_t key = named_key(seed, placement.name);
  const at::Tensor indices = logical_indices(box, placement.shape, values.device());
  values.copy_(uniform_bound > 0 ? random_uniform(key, indices).mul_(uniform_bound).add_(mean)
                                 : random_normal(key, indices).mul_(stddev).add_(mean));
}

WeightSource random_weights(uint64_t seed) {
  return [seed](const Placement& placement, Interval range, const at::Tensor& values) {
    // Bounds the temporaries: within the cache on a CPU, and enough to fill a GPU.
    for (const Tile& tile : placement.tiles(range, values.is_cuda() ? 1 << 22 : 1 << 15))
      draw_weights(placement, seed, tile.box, view_of_tile(values, range.begin, tile));
  };
}

}  // namespace braid
