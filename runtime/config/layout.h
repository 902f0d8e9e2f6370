#pragma once

#include "parallel/topology.h"
#include "runtime/config/config.h"

namespace braid {

// The config's layout on `world` ranks. If it cannot run there, throws an InputError that says why
// and names the nearest ones that can.
Topology choose_topology(const Config& config, int world);

// Its two halves: whether it can run, and what the grid is if so.
bool runs_on(const Config& config, int world);
Topology topology_of(const ParallelConfig& parallel, int64_t islands, int world);

}  // namespace braid
