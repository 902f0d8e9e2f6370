#pragma once

#include "runtime/bootstrap/environment.h"
#include "runtime/config/config.h"

namespace braid {

// `braid doctor`: checks each rank's machine and the links between them, and prints on rank 0. On a
// fault the job fails, naming the ranks. The config only names a device. All ranks must call.
void run_doctor(const Config& config, const RankEnvironment& environment, bool as_json);

}  // namespace braid
