#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "utils/json_text.h"

namespace braid {

// HTTP responses: immediate, deferred or streamed. A chunk is empty if no text is ready yet.
struct BodyChunk {
  std::string text;
  bool is_last = false;
};

struct Reply {
  std::string body;
  std::string type = "text/plain; charset=utf-8";
  int status = 200;
  std::map<std::string, std::string> headers;

  // If set, the reply is streamed, and `body` is only its start. Polled whenever all earlier text
  // is written, and at each wake. Destroyed if the client leaves or stalls. It must not throw.
  std::function<BodyChunk()> more;

  static Reply json(const Json& value, int status = 200) {
    return {json_text(value), "application/json", status};
  }
  static Reply error(int status, const std::string& reason) {
    return {.body = reason + '\n', .status = status};
  }
};

// Polled until it returns a reply. Destroyed if the client disconnects first.
using AsyncReply = std::function<std::optional<Reply>()>;

// Makes the server poll a request's reply again. Thread-safe, even after the server is gone.
using Waker = std::function<void()>;

}  // namespace braid
