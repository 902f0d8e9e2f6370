#pragma once

#include "runtime/checkpoint/sharded_tensor.h"
#include "runtime/checkpoint/tensor_index.h"

namespace braid {

// The slices that one rank writes.
class Shard {
 public:
  // Its values are views of the live state.
  explicit Shard(const ShardedTensors& state);

  int64_t bytes() const;

  // The same slices in host memory of their own, which is pinned if the state is on a GPU. Its
  // pages are touched, so the first copy is as fast as the rest.
  Shard make_host_copy() const;

  // From the shard that it was made from. On a GPU the stream copies, and the host does not wait.
  void copy_from(const Shard& live) const;

  // Writes a safetensors file, unless there is nothing to write, and returns its index once the
  // disk has it. It holds no more than a slice in memory of its own.
  TensorIndex write(const std::filesystem::path& file) const;

 private:
  struct Part {
    std::string tensor;
    Shape whole;
    TensorSlice slice;
  };

  std::vector<Part> parts_;
};

}  // namespace braid
