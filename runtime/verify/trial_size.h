#pragma once

#include "parallel/comm/topology.h"
#include "runtime/config/config.h"

// What `braid verify` runs. Both take a config whose model is resolved.
namespace braid {

// The config, cut down to what one process can check in `bytes`, and never so that the layout has
// less to do. The batch keeps enough micro-batches to fill and drain the pipeline. A model that
// does not fit keeps a block for each chunk, and then its width or the sequence is halved until it
// does. Throws InputError if it never does.
Config shrink_for_trial(Config config, Topology topology, int64_t bytes);

// The same model and batch for one process, with nothing split, deferred or recomputed.
Config single_process_config(Config config);

}  // namespace braid
