#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "utils/json_text.h"

namespace braid {

// The next part of a streamed body. It is empty if there is none yet.
struct BodyChunk {
  std::string text;
  bool is_last = false;
};

struct Reply {
  std::string body;
  std::string type = "text/plain; charset=utf-8";
  int status = 200;
  std::map<std::string, std::string> headers;

  // If set, the reply is streamed, and `body` is only its start. It is asked whenever all before
  // has been written, and then at each Wake. If the client leaves or stops reading, it is
  // destroyed. It must not throw.
  std::function<BodyChunk()> more;

  static Reply json(const Json& value, int status = 200) {
    return {json_text(value), "application/json", status};
  }
  static Reply error(int status, const std::string& reason) {
    return {.body = reason + '\n', .status = status};
  }
};

// Gives a reply once there is one. If the client leaves first, it is destroyed.
using AsyncReply = std::function<std::optional<Reply>()>;

// Has the server ask again for a request's reply, or for more of it. Any thread may call it, also
// once the server is gone.
using Waker = std::function<void()>;

}  // namespace braid
