#pragma once

#include "parallel/comm/topology.h"
#include "runtime/config/config.h"

namespace braid {

// The config's layout on `world` ranks. If it cannot run there, throws an InputError that says why
// and names the nearest ones that can.
Topology choose_topology(const Config& config, int world);

// Its two halves: whether it can run, and what the grid is if so.
bool runs_on(const Config& config, int world);
Topology topology_of(const ParallelConfig& parallel, int64_t islands, int world);

// Whether the weights really are sharded there, which takes several ranks to share them.
bool shards_weights(const Config& config, Topology topology);

// Forward and backward, over the whole job.
double flops_per_step(const Config& config);

}  // namespace braid
