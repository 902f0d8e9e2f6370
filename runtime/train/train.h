#pragma once

#include "runtime/bootstrap/environment.h"
#include "runtime/config/config.h"

namespace braid {

// One rank's whole training job. Returns its exit status: 0, or kExitRunAgain; a failure ends the
// process. All that can be wrong with the config, the layout or the files is found before any rank
// allocates a weight, but for a bad token or a damaged checkpoint. Call it before any thread is
// started, or that thread would take the signals to stop.
int train(Config config, const RankEnvironment& environment);

}  // namespace braid
