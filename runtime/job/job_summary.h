#pragma once

#include "parallel/comm/topology.h"
#include "runtime/config/config.h"
#include "runtime/monitor/console.h"

namespace braid {

// Describes a resolved config for the console and the monitor. `device` is a name for people.
JobSummary summarize_job(const Config& config, Topology topology, const std::string& device);

}  // namespace braid
