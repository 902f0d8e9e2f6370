#pragma once

#include "runtime/health/straggler_board.h"
#include "runtime/http/server.h"

namespace braid {

// Adds `/`, `/straggler`, `/straggler/enable` and `/straggler/disable`. A browser that asks for `/`
// is sent to `page`. `board` must outlive the server.
void add_straggler_routes(HttpServer& server, StragglerBoard& board, const std::string& page);

}  // namespace braid
