#pragma once

#include "parallel/topology.h"
#include "runtime/config/config.h"

// What the health checks need to know of a rank, from the specs alone.
namespace braid {

// Forward and backward, over the whole job.
double flops_per_step(const Config& config);

// The same for ranks whose stages have the same FLOPs and the same shapes of parameters.
uint64_t work_signature(const Config& config, Topology topology, int rank);

// Gives each `flip` its tensor, if it has none. Throws InputError for a drill that could not happen
// or could not be noticed.
std::vector<Drill> resolve_drills(const Config& config, Topology topology);

}  // namespace braid
