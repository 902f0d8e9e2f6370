#pragma once

#include <string>

#include "utils/descriptor.h"

// Plain sockets, so that tests can send what no HTTP library would.
namespace braid::test {

struct HttpReply {
  int status = 0;  // 0 if the server closed without one
  std::string head;
  std::string body;
};

Descriptor connect_to_loopback(int port);

// Reads until the server closes.
HttpReply http_reply(const Descriptor& client);

// Sends as much as the server takes, and reads until it closes.
HttpReply http_exchange(int port, const std::string& request);

// `headers` are whole lines. There is a Host among them, or one for localhost is added.
HttpReply http(int port, const std::string& method_and_path, const std::string& headers = "");

}  // namespace braid::test
