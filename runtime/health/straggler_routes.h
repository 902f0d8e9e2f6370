#pragma once

#include "runtime/health/straggler_board.h"
#include "runtime/http/server.h"

namespace braid {

// The straggler detector's HTTP routes: `/`, `/straggler`, `/straggler/enable` and
// `/straggler/disable`. A browser at `/` is sent to `page`. `board` must outlive the server.
void add_straggler_routes(HttpServer& server, StragglerBoard& board, const std::string& page);

}  // namespace braid
