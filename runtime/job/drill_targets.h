#pragma once

#include "parallel/comm/topology.h"
#include "runtime/config/config.h"

namespace braid {

// Validates the fault-injection drills, and picks a tensor for each `flip` that names none. Throws
// InputError for a drill that could not happen or could not be detected.
std::vector<Drill> resolve_drills(const Config& config, Topology topology);

}  // namespace braid
