#include "parallel/data/tensor_copies.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>

#include "parallel/comm/gather.h"
#include "utils/hash.h"

namespace braid {

TensorCopies::TensorCopies(const Mesh& mesh, const std::vector<Interval>& ranges)
    : group_(mesh.tensor()) {
  if (group_.size() == 1 || mesh.data().size() < 3) return;
  uint64_t layout = 0;
  std::vector<at::Tensor> indices;
  for (const Interval range : ranges) {
    layout = random_bits(random_bits(layout, range.begin), range.end);
    indices.push_back(
        at::arange(range.begin, range.end, at::device(mesh.device()).dtype(at::kLong)));
  }
  // Uneven splits, which no built-in layer has, can give the tensor ranks different shards.
  Gathered layouts = Gathered::of(group_, mesh.device(), layout);
  const bool alike = std::ranges::count(layouts.read<uint64_t>(), layout) == group_.size();
  if (alike && !indices.empty()) indices_ = at::cat(indices);
}

void TensorCopies::align(const at::Tensor& gradients) const {
  if (!indices_.defined()) return;
  const at::Tensor values = gradients.index_select(0, indices_);
  group_.broadcast(values, 0).wait();
  gradients.index_copy_(0, indices_, values);
}

}  // namespace braid
