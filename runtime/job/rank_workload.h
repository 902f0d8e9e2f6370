#pragma once

#include "parallel/comm/topology.h"
#include "parallel/pipeline/layer_spec.h"
#include "runtime/config/config.h"

// Which layers a rank runs, computed from the specs without building them.
namespace braid {

std::vector<LayerSpec> layers_of_rank(const Config& config, Topology topology, int rank);

// Equal for ranks with the same FLOPs and parameter shapes, which the detector compares as peers.
uint64_t work_signature(const Config& config, Topology topology, int rank);

}  // namespace braid
