#pragma once

#include "runtime/bootstrap/environment.h"
#include "runtime/config/config.h"

namespace braid {

// One rank's part of `braid verify`: takes a step in the config's layout, which rank 0 repeats
// alone, compares and reports. It writes no file. On disagreement the job ends with kExitFailed.
void verify_layout(Config config, const RankEnvironment& environment);

}  // namespace braid
