#pragma once

#include <string>

#include "utils/unique_fd.h"

// Plain sockets, so that tests can send what no HTTP library would.
namespace braid::test {

struct HttpReply {
  int status = 0;  // 0 if the server closed without one
  std::string head;
  std::string body;
};

UniqueFd connect_to_loopback(int port);

// Reads until the server closes.
HttpReply http_reply(const UniqueFd& client);

// Sends as much as the server takes, and reads until it closes.
HttpReply http_exchange(int port, const std::string& request);

// `headers` are whole lines. There is a Host among them, or one for localhost is added.
HttpReply http(int port, const std::string& method_and_path, const std::string& headers = "");

}  // namespace braid::test
