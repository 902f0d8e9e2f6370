#pragma once

#include <c10/core/Device.h>

#include "runtime/config/config.h"
#include "runtime/launch/environment.h"

namespace braid {

// Replaces `auto` in the device and the precision by what this machine gets. Throws InputError if
// they cannot be had, or if `auto` would leave a GPU idle that this build cannot use.
void resolve_device(TrainConfig& config);

// Whether this machine has more ranks than GPUs, or than the cores that this rank may use.
bool ranks_share_gpus(const RankEnvironment& environment);
bool ranks_share_cores(const RankEnvironment& environment);

// Sets this process up for its device, and returns it. Call before any thread is started.
c10::Device claim_device(const TrainConfig& resolved, const RankEnvironment& environment);

}  // namespace braid
