#pragma once

#include <unordered_map>

#include "kernels/nf4.h"
#include "parallel/data/float_buffers.h"
#include "parallel/data/frozen_buckets.h"
#include "parallel/mesh.h"
#include "parallel/parameter.h"
#include "parallel/weight_init.h"

namespace braid {

// Holds a rank's frozen parameters, in the model's dtype or in NF4, and nothing else for them. It
// binds them, unless FSDP shards them: the strategy then does, by gather() and weight_in(). They
// are zero until load(), as are the buffers, which it holds too.
class FrozenWeights {
 public:
  FrozenWeights(ParameterSet& parameters, const Mesh& mesh, Sharding sharding, at::ScalarType dtype,
                Kernels kernels);
  FrozenWeights(const FrozenWeights&) = delete;
  FrozenWeights& operator=(const FrozenWeights&) = delete;

  const std::deque<Parameter>& parameters() const { return parameters_; }
  const FloatBuffers& buffers() const { return buffers_; }
  const std::vector<FrozenBucket>& buckets() const { return layout_.buckets(); }
  size_t bucket_of(const Parameter& parameter) const { return slots_.at(&parameter).bucket; }

  // Reads only what this rank holds, and quantises a few million elements at a time.
  void load(const WeightSource& source) const;

  // This rank's shard of a bucket, as bytes. Zeros pad it to whole spans of floats.
  const at::Tensor& shard(size_t bucket) const { return shards_[bucket]; }

  // That shard's range of the bucket's elements.
  Interval own_elements(size_t bucket) const;

  // The ranks that hold the same shard, apart from the bucket's `copied_over`.
  Axis replicas_of(size_t bucket) const;

  // Starts FSDP's all-gather of a bucket.
  Arriving gather(size_t bucket) const;

  // A parameter in its local shape: a view of its whole bucket, or dequantised from it.
  at::Tensor weight_in(const at::Tensor& bucket, const Parameter& parameter) const;

  // The range of its flat local tensor that this rank holds, without padding.
  Interval held_range(const Parameter& parameter) const;

  // The part of that which this rank saves, so that the job saves each element once.
  Interval saved_range(const Parameter& parameter) const;

  // A part of either range that begins at a unit of its bucket: a view or, from NF4, floats on the
  // CPU.
  at::Tensor values_of(const Parameter& parameter, Interval range) const;

 private:
  const FrozenBucket& bucket_with(const Parameter& parameter) const {
    return buckets()[bucket_of(parameter)];
  }

  // The bytes of a parameter's `range`, rounded up to units, in memory that begins at
  // element `first` of its bucket.
  at::Tensor bytes_in(const at::Tensor& memory, int64_t first, const Parameter& parameter,
                      Interval range) const;
  at::Tensor held_bytes(const Parameter& parameter, Interval range) const;
  int64_t shard_bytes(size_t bucket) const;
  void quantize(const Parameter& parameter, Nf4Format format, Interval range,
                const WeightSource& source) const;

  const std::deque<Parameter>& parameters_;
  const Mesh& mesh_;
  Sharding sharding_;
  at::ScalarType dtype_;
  Kernels kernels_;
  FrozenLayout layout_;
  FloatBuffers buffers_;
  std::unordered_map<const Parameter*, FrozenLayout::Slot> slots_;
  std::vector<at::Tensor> shards_;
  std::unique_ptr<Nf4Codec> codec_;  // null if nothing is in NF4
};

}  // namespace braid
