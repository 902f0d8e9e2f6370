#pragma once

#include "parallel/topology.h"
#include "runtime/config/config.h"

namespace braid {

// The config's layout on `world` ranks. If it cannot run there, throws an InputError that says why
// and names the nearest ones that can.
Topology choose_topology(const Config& config, int world);

}  // namespace braid
