#include "kernels/embedding.h"

#include <ATen/ops/embedding.h>

namespace braid {
namespace {

struct Lookup {
  at::Tensor rows;
  at::Tensor absent;  // bool, with a last dimension of 1
};

Lookup look_up(const at::Tensor& table, Interval held, const at::Tensor& ids) {
  // Absent ids are spread over the table: on a GPU, the additions to one row are serial.
  return {ids.sub(held.begin).remainder_(table.size(0)),
          ids.lt(held.begin).logical_or_(ids.ge(held.end)).unsqueeze(-1)};
}

}  // namespace

at::Tensor embedding_forward(const at::Tensor& table, Interval held, const at::Tensor& ids) {
  const Lookup lookup = look_up(table, held, ids);
  return at::embedding(table, lookup.rows).masked_fill_(lookup.absent, 0);
}

void add_embedding_gradient(const at::Tensor& table_gradient, Interval held, const at::Tensor& ids,
                            const at::Tensor& gradient) {
  const Lookup lookup = look_up(table_gradient, held, ids.flatten());
  const at::Tensor added = gradient.flatten(0, -2)
                               .to(at::kFloat, /*non_blocking=*/false, /*copy=*/true)
                               .masked_fill_(lookup.absent, 0);
  // On each device, the other of these two uses atomics, and copies of the table would drift apart.
  if (added.is_cuda()) {
    table_gradient.index_put_(c10::List<std::optional<at::Tensor>>({lookup.rows}), added,
                              /*accumulate=*/true);
  } else {
    table_gradient.index_add_(0, lookup.rows, added);
  }
}

}  // namespace braid
