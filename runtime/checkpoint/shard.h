#pragma once

#include "runtime/checkpoint/sharded_tensor.h"
#include "runtime/checkpoint/tensor_index.h"

namespace braid {

// One rank's checkpoint shard: the tensor slices that it writes.
class Shard {
 public:
  // Holds views of `state`, and copies nothing.
  explicit Shard(const ShardedTensors& state);

  int64_t bytes() const;

  // Allocates a host staging buffer for the same slices, pinned if the state is on a GPU. Its pages
  // are pre-touched, so the first copy is as fast as the rest.
  Shard make_host_copy() const;

  // `live` is the shard that made this copy. Asynchronous on a GPU, on the current stream.
  void copy_from(const Shard& live) const;

  // Writes and fsyncs a safetensors file, unless the shard is empty, and returns its index. It
  // buffers at most one slice.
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
