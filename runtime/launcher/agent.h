#pragma once

#include "runtime/launcher/flags.h"

namespace braid {

// braidrun's per-node agent, like torchelastic's ElasticAgent: joins the rendezvous, then starts,
// monitors, stops and restarts the local ranks. Returns the job's exit status. Call it before any
// thread is started. Throws InputError.
int run_agent(const Flags& flags);

}  // namespace braid
