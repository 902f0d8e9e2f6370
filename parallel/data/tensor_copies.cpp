#include "parallel/data/tensor_copies.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>

#include "parallel/data/alike_ranges.h"
#include "parallel/data/sharding.h"

namespace braid {

TensorCopies::TensorCopies(const Mesh& mesh, const std::vector<Interval>& ranges)
    : group_(mesh.tensor()) {
  if (!copies_may_drift(mesh.topology())) return;
  if (!are_alike_on_tensor_ranks(mesh, ranges) || ranges.empty()) return;
  std::vector<at::Tensor> indices;
  indices.reserve(ranges.size());
  for (const Interval range : ranges) {
    indices.push_back(
        at::arange(range.begin, range.end, at::device(mesh.device()).dtype(at::kLong)));
  }
  indices_ = at::cat(indices);
}

void TensorCopies::align(const at::Tensor& gradients) const {
  if (!indices_.defined()) return;
  const at::Tensor values = gradients.index_select(0, indices_);
  group_.broadcast(values, 0).wait();
  gradients.index_copy_(0, indices_, values);
}

}  // namespace braid
