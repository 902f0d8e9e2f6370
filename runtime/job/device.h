#pragma once

#include <c10/core/Device.h>

#include "runtime/bootstrap/environment.h"
#include "runtime/config/config.h"

namespace braid {

// Resolves `auto` in train.device and train.precision. Throws InputError if either is unavailable,
// or if `auto` would leave a GPU idle that this build cannot use.
void resolve_device(TrainConfig& config);

// If any two ranks share a GPU, all ranks must call this before NCCL starts.
void let_ranks_share_gpus(const RankEnvironment& environment);

// Whether the node has more ranks than this process has usable cores.
bool ranks_share_cores(const RankEnvironment& environment);

// Selects and configures this rank's device. Call before any work is done.
c10::Device init_device(const TrainConfig& resolved, const RankEnvironment& environment);

}  // namespace braid
