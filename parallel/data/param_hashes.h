#pragma once

#include <vector>

#include "parallel/mesh.h"

namespace braid {

// Megatron's check, of any tensors, such as a module's parameters(), by their values as floats. All
// data replicas must call, and the host waits.
//
// A rank answers whether it matches replica 0, which therefore always answers true. With
// `cross_check`, it answers whether all replicas match.
bool check_param_hashes_across_dp_replicas(const std::vector<at::Tensor>& parameters,
                                           const Mesh& mesh, bool cross_check = false);

}  // namespace braid
