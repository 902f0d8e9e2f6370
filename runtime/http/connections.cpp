#include "runtime/http/connections.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <list>
#include <memory>
#include <thread>
#include <vector>

#include "utils/descriptor.h"

namespace braid {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr size_t kLongestHead = 16 << 10;
constexpr size_t kLargestRead = 256 << 10;
constexpr size_t kMostBytesHeld = 1 << 30;
constexpr auto kLongestTransfer = 30s;  // of a request, and again of a reply that was pending

class Connection {
 public:
  explicit Connection(Descriptor socket) : socket_(std::move(socket)) {}

  pollfd interest() const {
    if (is_pending()) return {socket_.get(), POLLRDHUP, 0};
    return {socket_.get(), static_cast<short>(stage_ == Stage::replying ? POLLOUT : POLLIN), 0};
  }

  Clock::time_point deadline() const { return is_pending() ? Clock::time_point::max() : deadline_; }
  size_t bytes_held() const { return text_.size(); }
  bool is_pending() const { return stage_ == Stage::pending; }
  bool is_owed_a_reply() const {
    return is_pending() || (stage_ == Stage::replying && upload_.take);
  }
  bool is_over() const { return stage_ == Stage::over || Clock::now() > deadline(); }

  // Its interest() has come about.
  void advance(const Answer& answer, const Wake& wake) {
    if (is_pending()) stage_ = Stage::over;
    if (stage_ == Stage::asking) read_head(answer);
    if (stage_ == Stage::uploading) read_body(wake);
    if (stage_ == Stage::replying) write_reply();
    if (stage_ == Stage::leaving) discard();
  }

  void look_for_reply() {
    std::optional<std::string> reply = is_pending() ? pending_() : std::nullopt;
    if (!reply) return;
    pending_ = nullptr;
    text_ = std::move(*reply);
    stage_ = Stage::replying;
    deadline_ = Clock::now() + kLongestTransfer;
  }

 private:
  enum class Stage : uint8_t { asking, uploading, pending, replying, leaving, over };

  // Appends what has arrived, which may be nothing. False once the client has closed its side.
  bool receive_up_to(size_t total) {
    const size_t had = text_.size();
    text_.resize(std::min(total, had + kLargestRead));
    const ssize_t count = recv(socket_.get(), text_.data() + had, text_.size() - had, 0);
    const bool is_open = count > 0 || (count < 0 && errno == EAGAIN);
    text_.resize(had + std::max<ssize_t>(count, 0));
    return is_open;
  }

  void read_head(const Answer& answer) {
    const bool is_open = receive_up_to(kLongestHead);
    const size_t gap = std::min(text_.find("\n\r\n"), text_.find("\n\n"));
    if (is_open && gap == std::string::npos && text_.size() < kLongestHead) return;
    stage_ = text_.empty() ? Stage::over : Stage::replying;
    if (stage_ == Stage::over) return;
    const size_t end = gap != std::string::npos ? text_.find('\n', gap + 1) + 1 : text_.size();
    std::variant<std::string, Upload> sequel = answer(text_.substr(0, end));
    if (std::string* const reply = std::get_if<std::string>(&sequel)) {
      text_ = std::move(*reply);
    } else {
      begin_upload(std::get<Upload>(std::move(sequel)), end);
    }
  }

  void begin_upload(Upload upload, size_t end_of_head) {
    constexpr std::string_view kLeave = "HTTP/1.1 100 Continue\r\n\r\n";  // any socket has room
    if (upload.awaits_leave) send(socket_.get(), kLeave.data(), kLeave.size(), MSG_NOSIGNAL);
    text_ = text_.substr(end_of_head, upload.bytes);
    upload_ = std::move(upload);
    stage_ = Stage::uploading;
  }

  void read_body(const Wake& wake) {
    if (text_.size() < upload_.bytes && !receive_up_to(upload_.bytes)) stage_ = Stage::over;
    if (text_.size() < upload_.bytes) return;
    pending_ = upload_.take(std::exchange(text_, {}), wake);
    stage_ = Stage::pending;
    look_for_reply();
  }

  void write_reply() {
    const ssize_t count =
        send(socket_.get(), text_.data() + sent_, text_.size() - sent_, MSG_NOSIGNAL);
    if (count < 0 && errno != EAGAIN) stage_ = Stage::over;
    if (count > 0) sent_ += count;
    if (sent_ < text_.size()) return;
    std::string().swap(text_);
    shutdown(socket_.get(), SHUT_WR);
    stage_ = Stage::leaving;
  }

  // To close with bytes unread would reset the connection, and the client might lose the reply.
  void discard() {
    if (!receive_up_to(kLargestRead)) stage_ = Stage::over;
    std::string().swap(text_);
  }

  Descriptor socket_;
  Clock::time_point deadline_ = Clock::now() + kLongestTransfer;
  Stage stage_ = Stage::asking;
  std::string text_;  // the head so far, then the body so far, then the reply
  size_t sent_ = 0;   // of the reply
  Upload upload_{};
  PendingBytes pending_;
};

void admit(int listener, std::list<Connection>& connections) {
  constexpr int kMostAtOnce = 16;
  for (int i = 0; i < kMostAtOnce; ++i) {
    Descriptor socket(accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!socket.is_open()) {
      // The listener stays ready, so the loop would spin.
      if (errno == EMFILE || errno == ENFILE) std::this_thread::sleep_for(100ms);
      return;
    }
    connections.emplace_back(std::move(socket));
  }
}

// Those that are nearest to their deadlines make way.
void keep_within_bounds(std::list<Connection>& connections, size_t most) {
  size_t count = 0;
  size_t bytes = 0;
  for (const Connection& connection : connections) {
    count += connection.is_pending() ? 0 : 1;
    bytes += connection.bytes_held();
  }
  for (; count > most || bytes > kMostBytesHeld; --count) {
    const auto oldest = std::ranges::min_element(connections, {}, &Connection::deadline);
    bytes -= oldest->bytes_held();
    connections.erase(oldest);
  }
}

// Returns what poll() says of each connection, and then of the alarm and of the listener.
std::vector<pollfd> wait_for_any(const std::list<Connection>& connections, int alarm,
                                 int listener) {
  std::vector<pollfd> watched;
  watched.reserve(connections.size() + 2);
  for (const Connection& connection : connections) watched.push_back(connection.interest());
  watched.push_back({alarm, POLLIN, 0});
  watched.push_back({listener, POLLIN, 0});
  poll(watched.data(), watched.size(), /*milliseconds=*/1000);
  return watched;
}

}  // namespace

void serve_connections(int listener, const Answer& answer, size_t most_connections,
                       const std::stop_token& stop) {
  fcntl(listener, F_SETFL, O_NONBLOCK);
  const auto alarm = std::make_shared<Descriptor>(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  const Wake wake = [alarm] { eventfd_write(alarm->get(), 1); };
  const std::stop_callback wake_to_stop(stop, wake);
  std::list<Connection> connections;
  while (listener >= 0 || !connections.empty()) {
    const std::vector<pollfd> watched = wait_for_any(connections, alarm->get(), listener);
    eventfd_t rings = 0;
    eventfd_read(alarm->get(), &rings);
    auto event = watched.begin();
    for (Connection& connection : connections) {
      if (event++->revents != 0) connection.advance(answer, wake);
      if (rings > 0) connection.look_for_reply();
    }
    if (watched.back().revents != 0) admit(listener, connections);
    if (stop.stop_requested() && listener >= 0) shutdown(std::exchange(listener, -1), SHUT_RDWR);
    connections.remove_if([&](const Connection& connection) {
      return connection.is_over() || (listener < 0 && !connection.is_owed_a_reply());
    });
    keep_within_bounds(connections, most_connections);
  }
}

}  // namespace braid
