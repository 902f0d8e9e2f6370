#include "kernels/rotary.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>

#include "kernels/operands.h"

namespace braid {
namespace {

void reference_rotate(const at::Tensor& rows, int64_t heads, const at::Tensor& table,
                      const at::Tensor& positions, Turn turn) {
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

}  // namespace

at::Tensor rotary_table(int64_t positions, const std::vector<double>& frequencies, double amplitude,
                        at::Device device) {
  const at::Tensor angles =
      at::arange(positions, at::kDouble).outer(at::tensor(frequencies, at::kDouble));
  return at::stack({angles.cos(), angles.sin()}, 1).mul_(amplitude).to(device, at::kFloat);
}

void rotate(Kernels kernels, const at::Tensor& rows, int64_t heads, const at::Tensor& table,
            const at::Tensor& positions, Turn turn) {
  const int half = width_of(table);
  require(positions.numel() == rows_of(rows) && rows.size(-1) % (int64_t{2} * half) == 0,
          "rotating needs rows of whole heads, and a position for each");
  if (!kernels.is_fused()) return reference_rotate(rows, heads, table, positions, turn);
  const fused::Rotate kernel{.data = elements(rows),
                             .table = pointer<float>(table),
                             .positions = pointer<int64_t>(positions),
                             .row_width = width_of(rows),
                             .heads = static_cast<int>(heads),
                             .half = half,
                             .direction = static_cast<float>(turn)};
  launch(kernels, kernel, {.rows = rows_of(rows), .width = heads * half, .group = half}, {rows});
}

}  // namespace braid
