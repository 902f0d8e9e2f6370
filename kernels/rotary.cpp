#include "kernels/rotary.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>

#include <numeric>

#include "kernels/delivery.h"
#include "kernels/meter.h"

namespace braid {
namespace {

enum class Turn : int8_t { forward = 1, backward = -1 };

void check_rotation(const at::Tensor& rows, const Rotation& rotation) {
  require(rotation.positions.numel() == rows_of(rows) &&
              rows.size(-1) % (2 * rotation.table.size(-1)) == 0,
          "rotating needs rows of whole heads, and a position for each");
}

void reference_rotate(const at::Tensor& rows, int64_t heads, const Rotation& rotation, Turn turn) {
  const auto& [table, positions] = rotation;
  const int64_t half = table.size(2);
  const at::Tensor pairs =
      rows.view({-1, rows.size(-1)}).narrow(1, 0, heads * 2 * half).unflatten(1, {heads, 2, half});
  const at::Tensor angles = table.index_select(0, positions.flatten());
  const at::Tensor cosine = angles.narrow(1, 0, 1);
  const at::Tensor sine = angles.narrow(1, 1, 1).mul(static_cast<int>(turn));
  const at::Tensor low = pairs.select(2, 0);
  const at::Tensor high = pairs.select(2, 1);
  pairs.copy_(
      at::stack({low.mul(cosine).sub_(high.mul(sine)), high.mul(cosine).add_(low.mul(sine))}, 2));
}

at::Tensor reference_join(const QkvGradients& gradients, const Rotation& rotation,
                          const Outlet& outlet) {
  const auto& [queries, keys, values] = gradients;
  const at::Tensor joined = at::cat({queries, keys, values}, -1).to(at::kFloat);
  if (rotation.table.defined()) {
    const int64_t heads = (queries.size(-1) + keys.size(-1)) / (2 * rotation.table.size(-1));
    reference_rotate(joined, heads, rotation, Turn::backward);
  }
  return reference_delivery(joined, queries.scalar_type(), outlet);
}

at::Tensor fused_join(Kernels kernels, const QkvGradients& gradients, const Rotation& rotation,
                      const Outlet& outlet) {
  const auto& [queries, keys, values] = gradients;
  const int width = width_of(queries) + 2 * width_of(keys);
  const Delivery to(kernels, outlet, {queries, width, room_unless_cast(outlet, queries, width)});
  const fused::JoinHeads kernel{.strips = to.strips(),
                                .queries = elements(queries),
                                .keys = elements(keys),
                                .values = elements(values),
                                .query_width = width_of(queries),
                                .key_width = width_of(keys),
                                .table = pointer<float>(rotation.table),
                                .positions = pointer<int64_t>(rotation.positions),
                                .half = rotation.table.defined() ? width_of(rotation.table) : 0,
                                .outlet = to.outlet()};
  Grid grid = to.grid();
  grid.group = std::gcd(kernel.half, kernel.key_width);
  launch(kernels, kernel, grid, {queries, keys, values, to.values()});
  return to.finish();
}

}  // namespace

at::Tensor rotary_table(int64_t positions, const std::vector<double>& frequencies, double amplitude,
                        at::Device device) {
  const at::Tensor angles =
      at::arange(positions, at::kDouble).outer(at::tensor(frequencies, at::kDouble));
  return at::stack({angles.cos(), angles.sin()}, 1).mul_(amplitude).to(device, at::kFloat);
}

void rotate(Kernels kernels, const at::Tensor& rows, int64_t heads, const Rotation& rotation) {
  if (!rotation.table.defined()) return;
  check_rotation(rows, rotation);
  const int half = width_of(rotation.table);
  const Timed timed(kernels, Category::glue);
  timed.moves_bytes(2 * rows_of(rows) * heads * 2 * half * rows.element_size());
  if (!kernels.is_fused()) return reference_rotate(rows, heads, rotation, Turn::forward);
  const fused::Rotate kernel{.data = elements(rows),
                             .table = pointer<float>(rotation.table),
                             .positions = pointer<int64_t>(rotation.positions),
                             .row_width = width_of(rows),
                             .heads = static_cast<int>(heads),
                             .half = half};
  launch(kernels, kernel, {.rows = rows_of(rows), .width = heads * half, .group = half}, {rows});
}

at::Tensor join_heads(Kernels kernels, const QkvGradients& gradients, const Rotation& rotation,
                      const Outlet& outlet) {
  if (rotation.table.defined()) check_rotation(gradients.keys, rotation);
  const Timed timed(kernels, Category::glue);
  at::Tensor joined = kernels.is_fused() ? fused_join(kernels, gradients, rotation, outlet)
                                         : reference_join(gradients, rotation, outlet);
  timed.moves(gradients.queries, gradients.keys, gradients.values, joined);
  return joined;
}

}  // namespace braid
