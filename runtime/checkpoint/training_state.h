#pragma once

#include "runtime/checkpoint/tensor_reader.h"
#include "runtime/engine.h"

// What a checkpoint has of an engine. Until islands part, that is one model's state. From then on
// it is each island's, the first one's under the usual names, and the outer state that they share.
namespace braid {

ShardedTensors state_to_save(Engine& engine);

struct IslandCounts {
  int64_t saved;   // that have states of their own in the checkpoint
  int64_t wanted;  // likewise, from now on: 1, or the mesh's
};

// The master weights and all that the optimizers have. It does not communicate. With other counts,
// all islands get the mean of the saved ones' weights, by the tokens that those have trained on
// since they met; so no step is lost.
void restore_state(const TensorIndex& index, TensorReader& reader, Engine& engine,
                   IslandCounts islands);

}  // namespace braid
