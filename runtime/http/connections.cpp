#include "runtime/http/connections.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <cerrno>
#include <chrono>
#include <deque>
#include <optional>
#include <thread>
#include <vector>

#include "utils/descriptor.h"

namespace braid {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMostConnections = 128;  // the oldest makes way
constexpr size_t kLongestHead = 16 << 10;
constexpr size_t kMostDiscarded = 4 << 20;
constexpr auto kLongestConnection = 30s;

class Connection {
 public:
  explicit Connection(Descriptor socket) : socket_(std::move(socket)) {}

  pollfd interest() const {
    return {socket_.get(), static_cast<short>(stage_ == Stage::replying ? POLLOUT : POLLIN), 0};
  }

  bool is_over() const {
    return stage_ == Stage::over || std::chrono::steady_clock::now() > deadline_;
  }

  void advance(const Answer& answer) {
    if (stage_ == Stage::asking) read_head(answer);
    if (stage_ == Stage::replying) write_reply();
    if (stage_ == Stage::leaving) discard();
  }

 private:
  enum class Stage : uint8_t { asking, replying, leaving, over };

  // What has arrived, which may be nothing. Absent once the client has closed its side.
  std::optional<std::string> receive(size_t most) const {
    std::string bytes(most, '\0');
    const ssize_t count = recv(socket_.get(), bytes.data(), most, 0);
    if (count == 0 || (count < 0 && errno != EAGAIN)) return {};
    bytes.resize(std::max<ssize_t>(count, 0));
    return bytes;
  }

  void read_head(const Answer& answer) {
    const std::optional<std::string> more = receive(kLongestHead - text_.size());
    text_ += more.value_or("");
    const size_t end = std::min(text_.find("\n\r\n"), text_.find("\n\n"));
    if (more && end == std::string::npos && text_.size() < kLongestHead) return;
    stage_ = text_.empty() ? Stage::over : Stage::replying;
    if (end != std::string::npos) text_.resize(text_.find('\n', end + 1) + 1);
    if (stage_ == Stage::replying) text_ = answer(text_);
  }

  void write_reply() {
    const ssize_t count = send(socket_.get(), text_.data(), text_.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EAGAIN) stage_ = Stage::over;
    if (count > 0) text_.erase(0, count);
    if (!text_.empty()) return;
    shutdown(socket_.get(), SHUT_WR);
    stage_ = Stage::leaving;
  }

  // To close with bytes unread would reset the connection, and the client might lose the reply.
  void discard() {
    const std::optional<std::string> more = receive(kLongestHead);
    discarded_ += more.value_or("").size();
    if (!more || discarded_ > kMostDiscarded) stage_ = Stage::over;
  }

  Descriptor socket_;
  std::chrono::steady_clock::time_point deadline_ =
      std::chrono::steady_clock::now() + kLongestConnection;
  Stage stage_ = Stage::asking;
  std::string text_;  // the head so far, and then the reply still to be sent
  size_t discarded_ = 0;
};

void admit(int listener, std::deque<Connection>& connections) {
  Descriptor socket(accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (socket.is_open()) {
    if (connections.size() == kMostConnections) connections.pop_front();
    connections.emplace_back(std::move(socket));
  } else if (errno == EMFILE || errno == ENFILE) {
    std::this_thread::sleep_for(100ms);  // the listener stays ready, so the loop would spin
  }
}

}  // namespace

void serve_connections(int listener, const Answer& answer, const std::stop_token& stop) {
  fcntl(listener, F_SETFL, O_NONBLOCK);
  const Descriptor alarm(eventfd(0, EFD_CLOEXEC));
  const std::stop_callback wake(stop, [&] { eventfd_write(alarm.get(), 1); });
  std::deque<Connection> connections;
  while (!stop.stop_requested()) {
    std::vector<pollfd> watched;
    watched.reserve(connections.size() + 2);
    for (const Connection& connection : connections) watched.push_back(connection.interest());
    watched.push_back({alarm.get(), POLLIN, 0});
    watched.push_back({listener, POLLIN, 0});
    poll(watched.data(), watched.size(), /*milliseconds=*/1000);
    for (size_t i = 0; i < connections.size(); ++i) {
      if (watched[i].revents != 0) connections[i].advance(answer);
    }
    std::erase_if(connections, [](const Connection& connection) { return connection.is_over(); });
    if (watched.back().revents != 0) admit(listener, connections);
  }
}

}  // namespace braid
