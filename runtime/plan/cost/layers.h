#pragma once

#include "runtime/model/specs.h"
#include "runtime/plan/cost/rank_simulator.h"

namespace braid::cost {

// Of one micro-batch. Forward's growth has the layer's output in it, and backward frees its input
// and the gradient that it was given.
struct LayerCosts {
  Cost forward;
  Cost backward;
  Cost wgrad;           // the weights' gradients, if the workload leaves them for later
  BytesByName scratch;  // which the layers of a stage share
  int64_t fp8_weights;  // bytes
};

LayerCosts run_embedding(const Architecture& model, const EmbeddingSpec& spec, RankSimulator& rank);
LayerCosts run_block(const Architecture& model, const BlockSpec& spec, RankSimulator& rank);
LayerCosts run_head(const HeadSpec& spec, RankSimulator& rank);

}  // namespace braid::cost
