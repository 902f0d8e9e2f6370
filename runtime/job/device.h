#pragma once

#include <c10/core/Device.h>

#include "runtime/bootstrap/environment.h"
#include "runtime/config/config.h"

namespace braid {

// Replaces `auto` in the device and the precision by what this machine gets. Throws InputError if
// they cannot be had, or if `auto` would leave a GPU idle that this build cannot use.
void resolve_device(TrainConfig& config);

// All ranks call it before NCCL starts, if any two of them have the same GPU.
void let_ranks_share_gpus(const RankEnvironment& environment);

// Whether this machine has more ranks than this one may use cores.
bool ranks_share_cores(const RankEnvironment& environment);

// Sets this process up for its device, and returns it. Call before any work is done.
c10::Device init_device(const TrainConfig& resolved, const RankEnvironment& environment);

}  // namespace braid
