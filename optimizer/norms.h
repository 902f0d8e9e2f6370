#pragma once

#include "optimizer/distributed_optimizer.h"

// The norm of the logical model's weights: each element counts once, however many copies it has.
// All ranks must call, and each gets its island's as a double scalar on its device.
namespace braid {

at::Tensor calc_params_l2_norm(const DistributedDataParallel& model, Kernels kernels);

// From the master weights, unless `force_create_fp32_copy` asks for the model's own. The flag has
// Megatron's name, but no copy is made either way.
at::Tensor calc_params_l2_norm(const DistributedOptimizer& optimizer,
                               bool force_create_fp32_copy = false);

}  // namespace braid
