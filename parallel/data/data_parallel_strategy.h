#pragma once

#include <memory>

#include "parallel/data/flat_layout.h"

namespace braid {

// A rank's flat weights and gradients, and what gives them their meaning.
struct FlatBuffers {
  const Mesh& mesh;
  const FlatLayout& layout;
  at::Tensor weights;
  at::Tensor gradients;
  bool overlap;
};

// Gives the parameters their homes, and moves weights and gradients between the data ranks. Each
// member is the data axis's half of DistributedDataParallel's member of that name.
class DataParallelStrategy {
 public:
  virtual ~DataParallelStrategy() = default;

  virtual void begin_step(int64_t micro_batches) = 0;
  virtual void finish_gradients() = 0;
  virtual void abandon_recording() = 0;
  virtual void publish_weights() = 0;
  virtual void await_weights() = 0;
};

// Every rank keeps all of its weights and gradients. A bucket is reduced once a step, when its last
// use is in, and a weight that has been updated elsewhere is waited for at its first use.
std::unique_ptr<DataParallelStrategy> ddp_strategy(ParameterSet& parameters,
                                                   const FlatBuffers& buffers);

// Every rank keeps only its shards. A layer's weights are gathered while the layer before it runs,
// in each pass, and its gradients are scattered while the layer after it runs.
std::unique_ptr<DataParallelStrategy> fsdp_strategy(ParameterSet& parameters,
                                                    const FlatBuffers& buffers);

}  // namespace braid
