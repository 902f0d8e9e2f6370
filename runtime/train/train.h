#pragma once

#include "runtime/bootstrap/environment.h"
#include "runtime/config/config.h"

namespace braid {

// One rank's `braid train`, like Megatron's pretrain(). Returns 0 or kExitRunAgain; a failure ends
// the process. Bad input is found before any weight is allocated, except a bad token or a corrupt
// checkpoint. Call before any thread starts, or that thread would receive the stop signals.
int train(Config config, const RankEnvironment& environment);

}  // namespace braid
