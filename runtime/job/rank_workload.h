#pragma once

#include "parallel/comm/topology.h"
#include "parallel/pipeline/layer_spec.h"
#include "runtime/config/config.h"

// What the health checks need to know of a rank, from the specs alone.
namespace braid {

std::vector<LayerSpec> layers_of_rank(const Config& config, Topology topology, int rank);

// The same for ranks whose stages have the same FLOPs and the same shapes of parameters.
uint64_t work_signature(const Config& config, Topology topology, int rank);

}  // namespace braid
