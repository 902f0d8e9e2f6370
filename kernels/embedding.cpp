#include "kernels/embedding.h"

#include <ATen/ops/embedding.h>
#include <ATen/ops/empty.h>

#include "kernels/operands.h"
#include "kernels/profiler.h"

namespace braid {
namespace {

struct Lookup {
  at::Tensor rows;    // arbitrary for an id outside the shard
  at::Tensor absent;  // bool, with a last dimension of 1
};

Lookup look_up(const at::Tensor& table, Interval shard, const at::Tensor& ids) {
  return {ids.sub(shard.begin).remainder_(table.size(0)),
          ids.lt(shard.begin).logical_or_(ids.ge(shard.end)).unsqueeze(-1)};
}

void reference_embedding_gradient(const at::Tensor& table_gradient, Interval shard,
                                  const at::Tensor& ids, const at::Tensor& gradient) {
  const Lookup lookup = look_up(table_gradient, shard, ids.flatten());
  const at::Tensor added = gradient.flatten(0, -2).to(at::kFloat).masked_fill(lookup.absent, 0);
  // On each device, the other of these two ops uses atomics, so replicas of the table would drift.
  if (added.is_cuda()) {
    table_gradient.index_put_(c10::List<std::optional<at::Tensor>>({lookup.rows}), added,
                              /*accumulate=*/true);
  } else {
    table_gradient.index_add_(0, lookup.rows, added);
  }
}

}  // namespace

at::Tensor embedding_forward(const at::Tensor& table, Interval shard, const at::Tensor& ids) {
  const Lookup lookup = look_up(table, shard, ids);
  return at::embedding(table, lookup.rows).masked_fill_(lookup.absent, 0);
}

void add_embedding_gradient(Kernels kernels, const at::Tensor& table_gradient, Interval shard,
                            const at::Tensor& ids, const at::Tensor& gradient) {
  const ProfileScope scope(kernels, OpKind::embedding);
  scope.add_tensors(gradient);
  scope.add_bytes(2 * std::min(gradient.numel(), table_gradient.numel()) * int64_t{sizeof(float)});
  if (!kernels.is_fused())
    return reference_embedding_gradient(table_gradient, shard, ids, gradient);
  const auto [sorted_ids, order] =
      ids.flatten().sort(/*stable=*/true, /*dim=*/0, /*descending=*/false);
  const int width = width_of(gradient);
  const int64_t strips = divide_up(ids.numel(), fused::SortedLookups::kStripRows);
  const at::Tensor carries = at::empty({strips, width}, table_gradient.options());
  const fused::SortedLookups sorted{.ids = pointer<int64_t>(sorted_ids),
                                    .rows = ids.numel(),
                                    .vocab_begin = shard.begin,
                                    .vocab_end = shard.end,
                                    .table = pointer<float>(table_gradient),
                                    .carries = pointer<float>(carries),
                                    .width = width};
  const Grid grid{.rows = strips, .width = width, .depth = fused::SortedLookups::kStripRows};
  launch(kernels, fused::EmbeddingRuns{sorted, pointer<int64_t>(order), elements(gradient)}, grid,
         {gradient});
  launch(kernels, fused::EmbeddingCarries{sorted}, grid, {gradient});
}

}  // namespace braid
