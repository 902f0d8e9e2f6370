#pragma once

#include "parallel/topology.h"
#include "runtime/config/config.h"

// What `braid verify` runs: the user's config, cut down to what one process can check.
namespace braid {

struct TrialSize {
  int64_t layers;
  int64_t global_batch;
};

// The batch keeps enough micro-batches to fill and drain the pipeline. The model stays whole if one
// process can train it in `bytes`. Otherwise it keeps a block for each chunk, or as many as fit;
// and if the stages would need more, this throws InputError.
TrialSize trial_size(const Config& config, Topology topology, int64_t bytes);

Config cut_down(Config config, TrialSize size);

// The same model and batch for one process, with nothing split, deferred or recomputed.
Config alone(Config config);

}  // namespace braid
