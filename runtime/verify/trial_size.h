#pragma once

#include "parallel/comm/topology.h"
#include "runtime/config/config.h"

// The configs that `braid verify` runs. Both functions take one whose model is resolved.
namespace braid {

// Shrinks the config until one process can check it in `bytes`, while it still exercises the whole
// layout. The batch keeps enough micro-batches to fill and drain the pipeline. A model that does
// not fit keeps a block per chunk, and then its width or sequence is halved until it does. Throws
// InputError if it never does.
Config shrink_for_trial(Config config, Topology topology, int64_t bytes);

// The same model and batch for one process, with nothing split, deferred or recomputed.
Config single_process_config(Config config);

}  // namespace braid
