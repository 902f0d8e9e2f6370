#pragma once

#include "parallel/comm/communicator.h"
#include "utils/memory_buffer.h"

namespace braid {

// DeepSpeed's PartitionedTensor: a tensor replicated over a group, kept as one slice on each rank.
class PartitionedTensor {
 public:
  // Copies out this rank's slice, so that `tensor` can be freed. A group of one makes no copy.
  PartitionedTensor(const at::Tensor& tensor, const Communicator& group);

  // With an uninitialised slice, to be received into.
  static PartitionedTensor empty(at::IntArrayRef shape, const at::TensorOptions& options,
                                 const Communicator& group);

  // The inverse of to_meta() and local_data(). The group's size and this rank must be the same.
  static PartitionedTensor from_meta(const at::Tensor& meta, const at::Tensor& local_data,
                                     const Communicator& group);

  // int64 [dimensions, sizes..., parts, rank, boundaries...], on the CPU.
  at::Tensor to_meta() const;

  // Flat and detached.
  const at::Tensor& local_data() const { return local_; }

  // Gathers the whole tensor. All ranks of the group must call.
  at::Tensor full(GlobalMemoryBuffer& scratch) const;

 private:
  PartitionedTensor(std::vector<int64_t> shape, at::Tensor local, const Communicator& group);

  std::vector<int64_t> shape_;
  at::Tensor local_;
  const Communicator* group_;
};

}  // namespace braid
