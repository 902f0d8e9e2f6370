#pragma once

#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <variant>

namespace braid {

// Has the server look at its pending replies. Any thread may call it, also once the server is gone.
using Wake = std::function<void()>;

// Gives all that is to be sent back, once that is known. If the client leaves first, it is
// destroyed.
using PendingBytes = std::function<std::optional<std::string>()>;

// For a request whose body is wanted.
struct Upload {
  size_t bytes;
  bool awaits_leave;  // the client sends none until it is told to go on
  std::function<PendingBytes(const std::string& body, const Wake& wake)> take;
};

// Takes all that a client sent up to the end of its request's head, or as much as was let in.
// Returns all that is to be sent back, or asks for the body.
using Answer = std::function<std::variant<std::string, Upload>(const std::string& head)>;

// Serves a listening socket on the calling thread, one request to a connection. After `stop` it
// returns once the requests whose bodies it took have had their replies.
//
// cpp-httplib's own loop gives each connection one of a few threads, and its older releases bound
// neither the size of a head nor the time that it takes. Here no client is ever waited for, and
// the number of connections, their memory and their age are all bounded. Those whose reply is
// pending are exempt, so whoever takes bodies must bound them.
void serve_connections(int listener, const Answer& answer, size_t most_connections,
                       const std::stop_token& stop);

}  // namespace braid
