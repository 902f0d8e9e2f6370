#pragma once

#include "parallel/comm/topology.h"
#include "runtime/config/config.h"

namespace braid {

// Gives each `flip` its tensor, if it has none. Throws InputError for a drill that could not happen
// or could not be noticed.
std::vector<Drill> resolve_drills(const Config& config, Topology topology);

}  // namespace braid
