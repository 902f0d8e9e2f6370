#pragma once

#include "parallel/mesh.h"
#include "utils/integers.h"

namespace braid {

// Keeps the gradients of replicated parameters, such as norms, bit-identical across tensor ranks.
//
// The ranks compute equal gradients, but reduce them over different data groups. With three
// data ranks or more the order of summation matters, and NCCL's may differ between groups.
class TensorReplicaSync {
 public:
  // `ranges` locate those gradients in the flat buffer. All ranks must call.
  TensorReplicaSync(const Mesh& mesh, const std::vector<Interval>& ranges);

  // From tensor rank 0.
  void broadcast(const at::Tensor& gradients) const;

 private:
  const Communicator& group_;
  at::Tensor indices_;  // undefined if there is nothing to do
};

}  // namespace braid
