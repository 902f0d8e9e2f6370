#pragma once

#include "parallel/mesh.h"
#include "utils/integers.h"

namespace braid {

// Keeps the gradients of what every tensor rank holds whole, such as a norm, equal to the last bit.
//
// The tensor ranks compute equal ones, but each sums its own over another data group. With three
// replicas or more the order of that sum matters, and NCCL may choose another for each group.
class TensorReplicaSync {
 public:
  // `ranges` are this rank's such gradients, in the flat buffer. All ranks must call.
  TensorReplicaSync(const Mesh& mesh, const std::vector<Interval>& ranges);

  // Gives every tensor rank the first one's.
  void broadcast(const at::Tensor& gradients) const;

 private:
  const Communicator& group_;
  at::Tensor indices_;  // undefined if there is nothing to do
};

}  // namespace braid
