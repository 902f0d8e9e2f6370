#pragma once

#include "optimizer/distributed_optimizer.h"
#include "parallel/fp8_scales.h"

namespace braid {

// The values of a box of a logical tensor.
struct TensorSlice {
  Box box;
  at::Tensor values;  // of the box's shape
};

// One rank's part of a named piece of state. Whatever is to survive a restart is given to the
// Saver and to the TensorReader as one of these, and then moves between layouts by itself.
struct ShardedTensor {
  std::string name;
  Placement placement;
  Interval held;      // of the flat local tensor
  at::Tensor values;  // flat: those of `held`
  Interval written;   // the part that this rank saves; over an island, each element once

  // A contiguous tensor that is not split. It is written by the one rank that `writes`.
  static ShardedTensor whole(const std::string& name, const at::Tensor& tensor, bool writes);

  // Views of `values`: to be loaded, and to be saved.
  std::vector<TensorSlice> held_slices() const;
  std::vector<TensorSlice> written_slices() const;
};

using ShardedTensors = std::vector<ShardedTensor>;

// The float master weights. After loading them, call publish_masters().
ShardedTensors master_shards(const ParameterSet& parameters, const DistributedOptimizer& optimizer);

// The moments, and Adam's count.
ShardedTensors optimizer_state_shards(const ParameterSet& parameters,
                                      const DistributedOptimizer& optimizer);

// What the FP8 scales come from.
ShardedTensor amax_history_shard(const Fp8Scales& scales, const Mesh& mesh);

// The global batch's gradients, under their parameters' names.
ShardedTensors gradient_shards(const ParameterSet& parameters,
                               const DistributedDataParallel& model);

// The weights of a model that has no optimizer, to be loaded: frozen ones, or the owned spans'.
ShardedTensors weight_shards(const ParameterSet& parameters);
ShardedTensors weight_shards(const ParameterSet& parameters, const DistributedDataParallel& model);

}  // namespace braid
