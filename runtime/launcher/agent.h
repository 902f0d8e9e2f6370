#pragma once

#include "runtime/launcher/flags.h"

namespace braid {

// All that braidrun does on one node: meets the others, and starts, watches, stops and restarts
// its ranks. Returns the job's exit status. Call it before any thread is started. Throws
// InputError.
int run_agent(const Flags& flags);

}  // namespace braid
