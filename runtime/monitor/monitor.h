#pragma once

#include "runtime/health/straggler_board.h"
#include "runtime/http/server.h"
#include "runtime/monitor/control_requests.h"
#include "runtime/monitor/progress.h"

namespace braid {

// Starts the job's HTTP monitor: status, metrics, dashboard and controls. The last three arguments
// must outlive it. Throws InputError for a host that it cannot or may not listen on.
std::unique_ptr<HttpServer> start_monitor(const std::string& host, int port,
                                          const Progress& progress, StragglerBoard& stragglers,
                                          ControlRequests& requests);

}  // namespace braid
