#include "tests/support/http_client.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>

#include "utils/error.h"

namespace braid::test {

UniqueFd connect_to_loopback(int port) {
  UniqueFd client(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
  require(connect(client.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0,
          "nothing listens on port ", port);
  return client;
}

HttpReply http_reply(const UniqueFd& client) {
  std::string text;
  std::array<char, 4096> buffer{};
  for (ssize_t count = 0; (count = recv(client.get(), buffer.data(), buffer.size(), 0)) > 0;) {
    text.append(buffer.data(), count);
  }
  const size_t end = text.find("\r\n\r\n");
  if (end == std::string::npos) return {};
  return {std::stoi(text.substr(text.find(' '))), text.substr(0, end + 2), text.substr(end + 4)};
}

HttpReply http_exchange(int port, const std::string& request) {
  const UniqueFd client = connect_to_loopback(port);
  send(client.get(), request.data(), request.size(), MSG_NOSIGNAL);
  shutdown(client.get(), SHUT_WR);
  return http_reply(client);
}

HttpReply http(int port, const std::string& method_and_path, const std::string& headers) {
  const bool has_host = headers.find("Host:") != std::string::npos;
  return http_exchange(
      port, concat(method_and_path, " HTTP/1.1\r\n",
                   has_host ? "" : concat("Host: localhost:", port, "\r\n"), headers, "\r\n"));
}

}  // namespace braid::test
