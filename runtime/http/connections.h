#pragma once

#include <stop_token>
#include <variant>

#include "runtime/http/access.h"
#include "runtime/http/reply.h"
#include "utils/unique_fd.h"

namespace braid {

struct RequestHead {
  std::string method;
  std::string path;                    // without the query
  HeaderGetter header;                 // only until the head has been answered
  std::optional<uint64_t> body_bytes;  // its Content-Length
};

// Takes the body of a request. Neither it nor what it returns may throw.
using BodyHandler = std::function<AsyncReply(std::string body, const Waker& wake)>;

// What the connections ask of a server.
struct RequestHandlers {
  std::function<std::variant<Reply, BodyHandler>(const RequestHead& head)> answer;
  std::function<Reply(int status, const std::string& reason)> reject;  // what cannot be parsed
};

// Serves a listening socket with Boost.Beast on the calling thread, one request to a connection.
// After `stop` it returns once the requests whose bodies it took have had their replies.
//
// No client is ever waited for, and the number of connections, their memory and their age are all
// bounded. Those that wait for a reply are exempt, so whoever takes bodies must bound them.
void serve_connections(UniqueFd listener, const RequestHandlers& handlers, size_t max_connections,
                       const std::stop_token& stop);

}  // namespace braid
