#include "parallel/data/tensor_replica_sync.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>

#include "parallel/data/same_ranges.h"
#include "parallel/data/sharding.h"

namespace braid {

TensorReplicaSync::TensorReplicaSync(const Mesh& mesh, const std::vector<Interval>& ranges)
    : group_(mesh.tensor()) {
  if (!copies_may_drift(mesh.topology())) return;
  if (!same_on_tensor_ranks(mesh, ranges) || ranges.empty()) return;
  std::vector<at::Tensor> indices;
  indices.reserve(ranges.size());
  const auto options = at::device(mesh.device()).dtype(at::kLong);
  for (const Interval range : ranges)
    indices.push_back(at::arange(range.begin, range.end, options));
  indices_ = at::cat(indices);
}

void TensorReplicaSync::broadcast(const at::Tensor& gradients) const {
  if (!indices_.defined()) return;
  const at::Tensor values = gradients.index_select(0, indices_);
  group_.broadcast(values, 0).wait();
  gradients.index_copy_(0, indices_, values);
}

}  // namespace braid
