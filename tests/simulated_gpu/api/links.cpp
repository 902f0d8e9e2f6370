#include "tests/simulated_gpu/api/links.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "tests/simulated_gpu/device/executor.h"
#include "tests/simulated_gpu/device/report.h"

namespace simulated_gpu {
namespace {

// In the abstract namespace, so that nothing is left to remove.
class SocketAddress {
 public:
  SocketAddress(const std::string& name, int rank) {
    text(name, '-', rank).copy(address_.sun_path + 1, sizeof address_.sun_path - 1);
  }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address_); }

 private:
  sockaddr_un address_{AF_UNIX};
};

int new_socket() { return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0); }

bool receive_bytes(int socket, void* bytes, size_t size) {
  return size == 0 || recv(socket, bytes, size, MSG_WAITALL) == static_cast<ssize_t>(size);
}

}  // namespace

Links::Links(const std::string& name, int rank, int size) : links_(size) {
  const int listener = new_socket();
  if (bind(listener, SocketAddress(name, rank).get(), sizeof(sockaddr_un)) != 0 ||
      listen(listener, size) != 0) {
    fail("rank ", rank, " joins a communicator twice");
  }
  for (int peer = 0; peer < rank; ++peer) {
    const int socket = links_[peer].socket = new_socket();
    while (connect(socket, SocketAddress(name, peer).get(), sizeof(sockaddr_un)) != 0) usleep(2000);
    ::send(socket, &rank, sizeof rank, MSG_NOSIGNAL);
  }
  for (int i = rank + 1; i < size; ++i) {
    const int socket = accept4(listener, nullptr, nullptr, SOCK_CLOEXEC);
    if (int peer = 0; receive_bytes(socket, &peer, sizeof peer)) links_.at(peer).socket = socket;
  }
  close(listener);
  reader_ = std::jthread([this] { read_all(); });
}

Links::~Links() {
  for (const Link& link : links_) shutdown(link.socket, SHUT_RDWR);
  reader_.join();
  for (const Link& link : links_) close(link.socket);
}

void Links::send(int peer, const Message& message) {
  {
    const std::scoped_lock lock(mutex_);
    ++links_[peer].untaken;
  }
  write_to(peer, message);
}

// A message without a label says that one was taken.
std::optional<Links::Message> Links::take(int peer) {
  std::unique_lock lock(mutex_);
  std::deque<Message>& arrived = links_[peer].arrived;
  if (arrived.empty()) return {};
  Message message = std::move(arrived.front());
  arrived.pop_front();
  lock.unlock();
  write_to(peer, {});
  return message;
}

bool Links::has_taken_all(int peer) {
  const std::scoped_lock lock(mutex_);
  return links_[peer].untaken == 0;
}

bool Links::is_gone(int peer) {
  const std::scoped_lock lock(mutex_);
  return links_[peer].is_closed && links_[peer].arrived.empty();
}

void Links::write_to(int peer, const Message& message) const {
  const std::array sizes{message.label.size(), message.bytes.size()};
  const std::string frame = std::string(reinterpret_cast<const char*>(&sizes), sizeof sizes) +
                            message.label + message.bytes;
  ::send(links_[peer].socket, frame.data(), frame.size(), MSG_NOSIGNAL);
}

bool Links::read_from(Link& link) {
  std::array<size_t, 2> sizes{};
  bool is_open = receive_bytes(link.socket, sizes.data(), sizeof sizes);
  Message message{std::string(sizes[0], '\0'), std::string(sizes[1], '\0')};
  is_open = is_open && receive_bytes(link.socket, message.label.data(), sizes[0]) &&
            receive_bytes(link.socket, message.bytes.data(), sizes[1]);
  const std::scoped_lock lock(mutex_);
  link.is_closed = !is_open;
  if (is_open && message.label.empty()) --link.untaken;
  if (is_open && !message.label.empty()) link.arrived.push_back(std::move(message));
  return is_open;
}

void Links::read_all() {
  std::vector<pollfd> sockets(links_.size());
  for (size_t i = 0; i < links_.size(); ++i) sockets[i] = {links_[i].socket, POLLIN};
  while (std::ranges::any_of(sockets, [](const pollfd& one) { return one.fd >= 0; })) {
    if (poll(sockets.data(), sockets.size(), -1) <= 0) continue;
    for (size_t i = 0; i < links_.size(); ++i) {
      if (sockets[i].revents != 0 && !read_from(links_[i])) sockets[i].fd = -1;
    }
    executor().wake();
  }
}

}  // namespace simulated_gpu
