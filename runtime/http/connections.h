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
  HeaderGetter header;                 // valid only during `answer`
  std::optional<uint64_t> body_bytes;  // its Content-Length
};

// Receives a request's body. Neither it nor the reply that it returns may throw.
using BodyHandler = std::function<AsyncReply(std::string body, const Waker& wake)>;

// The event loop's callbacks into the server.
struct RequestHandlers {
  std::function<std::variant<Reply, BodyHandler>(const RequestHead& head)> answer;
  std::function<Reply(int status, const std::string& reason)> reject;  // for malformed requests
};

// The HTTP event loop: Boost.Beast on the calling thread, one request per connection. After `stop`
// it returns once every request whose body was accepted has its reply.
//
// It never blocks on a client, and bounds the connections' number, memory and age. Those awaiting
// an AsyncReply are exempt, so the BodyHandler must bound them.
void serve_connections(UniqueFd listener, const RequestHandlers& handlers, size_t max_connections,
                       const std::stop_token& stop);

}  // namespace braid
