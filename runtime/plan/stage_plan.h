#pragma once

#include "parallel/pipeline/pipeline.h"
#include "runtime/plan/model_shard.h"
#include "runtime/plan/stage_state.h"

namespace braid {

// What crosses from one part of a pipeline to the next, as the Courier cuts it up.
struct ChunkBoundary {
  int64_t whole;     // bytes, as a layer gets it
  int64_t slice;     // that this rank sends
  int64_t scratch;   // for slices that are uneven
  Cost gather = {};  // of the slices, by the receivers
};

// All that a replay needs to know of one stage.
struct StagePlan {
  struct Chunk {
    Interval range;   // of its layers in the model
    int first_layer;  // among the stage's
    cost::LayerCosts costs;
  };

  std::vector<Chunk> chunks;
  const StageState* state = nullptr;
  Cost update;
  Cost finish;
};

struct PipelinePlan {
  Pipeline pipeline;
  bool overlap;  // of the data ranks' traffic, which a lone stage has too
  ChunkBoundary boundary;
  const LayerCostTable& layers;
  const Network& network;
  const Hardware& hardware;
  std::vector<StagePlan> stages;
};

}  // namespace braid
