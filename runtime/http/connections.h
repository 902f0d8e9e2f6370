#pragma once

#include <functional>
#include <stop_token>
#include <string>

namespace braid {

// Takes all that a client sent up to the end of its request's head, or as much as was let in.
// Returns all that is to be sent back.
using Answer = std::function<std::string(const std::string& head)>;

// Serves a listening socket on the calling thread until `stop`, one request to a connection.
//
// cpp-httplib's own loop gives each connection one of a few threads, and its older releases bound
// neither the size of a head nor the time that it takes. Here no client is ever waited for, and
// the number of connections, their memory and their age are all bounded.
void serve_connections(int listener, const Answer& answer, const std::stop_token& stop);

}  // namespace braid
