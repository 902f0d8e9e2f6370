#pragma once

#include <vector>

#include "parallel/mesh.h"

namespace braid {

// Megatron's check that data-parallel replicas agree. Hashes any tensors, such as a module's
// parameters(), as floats. All replicas must call; syncs with the device.
//
// Returns whether this rank matches replica 0 or, with `cross_check`, whether all replicas match.
bool check_param_hashes_across_dp_replicas(const std::vector<at::Tensor>& parameters,
                                           const Mesh& mesh, bool cross_check = false);

}  // namespace braid
