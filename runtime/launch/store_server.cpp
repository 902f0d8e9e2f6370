#include "runtime/launch/store_server.h"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "utils/error.h"

namespace braid {

StoreServer::StoreServer(int port) {
  sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(static_cast<uint16_t>(port))};
  inet_pton(AF_INET, kHost, &address.sin_addr);
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof address;
  const int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (listener < 0) throw std::system_error(errno, std::generic_category(), "socket");
  const int reuse = 1;
  setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &reuse, sizeof reuse);
  if (bind(listener, generic, length) != 0 || listen(listener, SOMAXCONN) != 0) {
    const int code = errno;
    close(listener);
    throw InputError("cannot listen on port ", port, ": ", errno_text(code),
                     ". Leave out --master-port to take a free one");
  }
  getsockname(listener, generic, &length);
  port_ = ntohs(address.sin_port);

  c10d::TCPStoreOptions options;
  options.port = static_cast<uint16_t>(port_);
  options.isServer = true;
  options.waitWorkers = false;
  options.masterListenFd = listener;  // which the store now owns
  store_ = std::make_shared<c10d::TCPStore>(kHost, options);
}

}  // namespace braid
