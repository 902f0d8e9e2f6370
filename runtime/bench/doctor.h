#pragma once

#include "runtime/bootstrap/environment.h"
#include "runtime/config/config.h"

namespace braid {

// Checks each rank's machine and the links between them, and prints on rank 0. If anything is wrong
// the job fails, and names the ranks. The config names a device and no more. All ranks must call.
void run_doctor(const Config& config, const RankEnvironment& environment, bool as_json);

}  // namespace braid
