#pragma once

#include "runtime/config/config.h"
#include "runtime/launch/environment.h"

namespace braid {

// One rank's whole training job. Returns its exit status: 0, or kExitRunAgain. All that can be
// wrong with the config, the layout or the files is an InputError before any rank connects or
// allocates a weight; only a bad token or a damaged checkpoint can be one later.
int train(Config config, const RankEnvironment& environment);

}  // namespace braid
