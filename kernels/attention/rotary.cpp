#include "kernels/attention/rotary.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>

#include <numeric>

#include "kernels/attention/rotary_kernels.h"
#include "kernels/profiler.h"

namespace braid {
namespace {

void check_rope(const at::Tensor& rows, const RopeArgs& rope) {
  require(rope.positions.numel() == rows_of(rows) && rows.size(-1) % rope.head_size() == 0,
          "RoPE needs rows of whole heads, and a position for each");
}

// `pairs` are [tokens, heads, 2, half].
void rotate_pairs(const at::Tensor& pairs, const RopeArgs& rope, RopeDirection direction) {
  const at::Tensor angles = rope.table.index_select(0, rope.positions.flatten());
  const at::Tensor cosine = angles.narrow(1, 0, 1);
  const at::Tensor sine = angles.narrow(1, 1, 1).mul(static_cast<int>(direction));
  const at::Tensor low = pairs.select(2, 0);
  const at::Tensor high = pairs.select(2, 1);
  pairs.copy_(
      at::stack({low.mul(cosine).sub_(high.mul(sine)), high.mul(cosine).add_(low.mul(sine))}, 2));
}

void reference_rope(const at::Tensor& rows, int64_t heads, const RopeArgs& rope,
                    RopeDirection direction) {
  const int64_t half = rope.table.size(2);
  const at::Tensor by_head = rows.view({-1, rows.size(-1)}).unflatten(1, {-1, rope.head_size()});
  rotate_pairs(by_head.narrow(1, 0, heads).narrow(2, 0, 2 * half).unflatten(2, {2, half}), rope,
               direction);
}

at::Tensor reference_pack(const QkvGradients& gradients, const RopeArgs& rope,
                          const Epilogue& epilogue) {
  const auto& [queries, keys, values] = gradients;
  const at::Tensor joined = at::cat({queries, keys, values}, -1).to(at::kFloat);
  if (rope.table.defined()) {
    const int64_t heads = (queries.size(-1) + keys.size(-1)) / rope.head_size();
    reference_rope(joined, heads, rope, RopeDirection::backward);
  }
  return reference_epilogue(joined, queries.scalar_type(), epilogue);
}

at::Tensor fused_pack(Kernels kernels, const QkvGradients& gradients, const RopeArgs& rope,
                      const Epilogue& epilogue) {
  const auto& [queries, keys, values] = gradients;
  const int width = width_of(queries) + 2 * width_of(keys);
  const FusedEpilogue to(kernels, epilogue,
                         {queries, width, empty_unless_fp8(epilogue, queries, width)});
  const fused::PackQkvGradients kernel = packing_kernel(gradients, rope, to);
  Grid grid = to.grid();
  grid.group = std::gcd(std::gcd(kernel.half, kernel.size), kernel.key_width);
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

fused::ApplyRope rope_kernel(const at::Tensor& rows, int64_t heads, const RopeArgs& rope) {
  return {.data = elements(rows),
          .table = pointer<float>(rope.table),
          .positions = pointer<int64_t>(rope.positions),
          .row_width = width_of(rows),
          .heads = static_cast<int>(heads),
          .half = width_of(rope.table),
          .size = static_cast<int>(rope.head_size())};
}

fused::PackQkvGradients packing_kernel(const QkvGradients& gradients, const RopeArgs& rope,
                                       const FusedEpilogue& to) {
  return {.strips = to.strips(),
          .queries = elements(gradients.queries),
          .keys = elements(gradients.keys),
          .values = elements(gradients.values),
          .query_width = width_of(gradients.queries),
          .key_width = width_of(gradients.keys),
          .table = pointer<float>(rope.table),
          .positions = pointer<int64_t>(rope.positions),
          .half = rope.table.defined() ? width_of(rope.table) : 0,
          .size = rope.table.defined() ? static_cast<int>(rope.head_size()) : 0,
          .epilogue = to.epilogue()};
}

void apply_rope(Kernels kernels, const at::Tensor& rows, int64_t heads, const RopeArgs& rope) {
  if (!rope.table.defined()) return;
  check_rope(rows, rope);
  const int half = width_of(rope.table);
  const ProfileScope scope(kernels, OpKind::glue);
  scope.add_bytes(2 * rows_of(rows) * heads * 2 * half * rows.element_size());
  if (!kernels.is_fused()) return reference_rope(rows, heads, rope, RopeDirection::forward);
  const fused::ApplyRope kernel = rope_kernel(rows, heads, rope);
  launch(kernels, kernel,
         {.rows = rows_of(rows), .width = heads * half, .group = std::gcd(half, kernel.size)},
         {rows});
}

void rotate_tails(Kernels kernels, const at::Tensor& rows, const RopeArgs& rope, bool interleaves,
                  RopeDirection direction) {
  check_rope(rows, rope);
  const int half = width_of(rope.table);
  const at::Tensor tails = rows.unflatten(1, {-1, rope.head_size()}).slice(2, rope.unrotated);
  const ProfileScope scope(kernels, OpKind::glue);
  scope.add_tensors(tails, tails);
  if (!kernels.is_fused()) {
    return rotate_pairs(
        interleaves ? tails.unflatten(2, {half, 2}).mT() : tails.unflatten(2, {2, half}), rope,
        direction);
  }
  const fused::RotateTails kernel{.data = strided_elements(rows),
                                  .table = pointer<float>(rope.table),
                                  .positions = pointer<int64_t>(rope.positions),
                                  .row_stride = rows.stride(0),
                                  .heads = static_cast<int>(tails.size(1)),
                                  .half = half,
                                  .size = static_cast<int>(rope.head_size()),
                                  .interleaves = interleaves,
                                  .sign = static_cast<float>(direction)};
  launch(kernels, kernel, {.rows = rows.size(0), .width = tails.size(1) * half, .group = 1},
         {rows});
}

at::Tensor pack_qkv_gradients(Kernels kernels, const QkvGradients& gradients, const RopeArgs& rope,
                              const Epilogue& epilogue) {
  if (rope.table.defined()) check_rope(gradients.keys, rope);
  const ProfileScope scope(kernels, OpKind::glue);
  at::Tensor joined = kernels.is_fused() ? fused_pack(kernels, gradients, rope, epilogue)
                                         : reference_pack(gradients, rope, epilogue);
  scope.add_tensors(gradients.queries, gradients.keys, gradients.values, joined,
                    transposed_copy(epilogue, joined));
  return joined;
}

}  // namespace braid
