#pragma once

#include "runtime/config/config.h"
#include "runtime/launch/environment.h"

namespace braid {

// One rank's part of `braid eval`: validates the weights that training would start from. It holds
// no optimizer, and writes nothing, so it can run beside a live job.
void evaluate_saved_weights(Config config, const RankEnvironment& environment);

}  // namespace braid
