#pragma once

#include "optimizer/distributed_optimizer.h"

// The L2 norm of the whole model's weights, as in Megatron-LM: replicated elements count once. All
// ranks must call; each gets its island's norm, as a double scalar on its device.
namespace braid {

at::Tensor calc_params_l2_norm(const DistributedDataParallel& model, Kernels kernels);

// Over the master weights, or with `force_create_fp32_copy` the model's own. The flag has
// Megatron's name, but no copy is made either way.
at::Tensor calc_params_l2_norm(const DistributedOptimizer& optimizer,
                               bool force_create_fp32_copy = false);

}  // namespace braid
