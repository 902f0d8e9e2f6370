#include "runtime/http/connections.h"

#include <sys/socket.h>

#include <algorithm>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/buffers_to_string.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/chunk_encode.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <cerrno>
#include <chrono>
#include <list>
#include <memory>
#include <utility>

#include "utils/text.h"

namespace braid {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;
namespace http = beast::http;
using namespace std::chrono_literals;
using asio::ip::tcp;
using beast::error_code;
using Clock = std::chrono::steady_clock;

constexpr size_t kMaxHeadBytes = 16 << 10;
constexpr size_t kMaxBufferedBytes = 1 << 30;
constexpr auto kTransferTimeout = 30s;  // for a request, and for each deferred write
constexpr unsigned kHttp11 = 11;

std::string head_text(const Reply& reply, bool is_chunked) {
  http::response<http::string_body> response;
  response.result(reply.status);
  response.keep_alive(false);
  response.set(http::field::content_type, reply.type);
  for (const auto& [name, value] : reply.headers) response.set(name, value);
  if (is_chunked) response.chunked(true);
  if (!reply.more) response.content_length(reply.body.size());
  return concat(response.base());
}

std::string chunked_text(const BodyChunk& part) {
  std::string text;
  if (!part.text.empty())
    text = beast::buffers_to_string(http::make_chunk(asio::buffer(part.text)));
  if (part.is_last) text += beast::buffers_to_string(http::make_chunk_last());
  return text;
}

// What the connections of one listener share.
struct ServerContext {
  std::shared_ptr<asio::io_context> loop;
  const RequestHandlers& handlers;
  std::function<void()> enforce_limits;
};

// Keeps reading after the request, to notice a disconnect, and because closing with unread bytes
// would reset the connection and might lose the reply.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(tcp::socket socket, const ServerContext& context)
      : socket_(std::move(socket)), context_(context) {
    parser_.header_limit(kMaxHeadBytes);
    parser_.body_limit(UINT64_MAX);  // each route has its own
  }

  bool is_closed() const { return stage_ == Stage::closed; }
  bool is_pending() const { return stage_ == Stage::pending; }
  bool is_owed_a_reply() const { return is_pending() || (stage_ == Stage::replying && on_body_); }
  Clock::time_point deadline() const { return is_pending() ? Clock::time_point::max() : deadline_; }
  size_t bytes_held() const { return parser_.get().body().size() + outgoing_.size(); }

  void read() {
    const size_t room = kMaxHeadBytes - (stage_ == Stage::reading_head ? head_bytes_ : 0);
    socket_.async_read_some(incoming_.prepare(room),
                            [self = shared_from_this()](error_code error, size_t count) {
                              if (!self->is_closed()) error ? self->on_eof() : self->on_read(count);
                            });
  }

  void close() {
    stage_ = Stage::closed;
    pending_ = nullptr;
    more_ = nullptr;
    error_code ignored;
    std::ignore = socket_.close(ignored);
  }

 private:
  enum class Stage : uint8_t { reading_head, reading_body, pending, replying, lingering, closed };

  void on_read(size_t count) {
    incoming_.commit(count);
    if (stage_ == Stage::reading_head) parse_head(count);
    if (stage_ == Stage::reading_body) parse_body();
    if (stage_ != Stage::reading_head) incoming_.clear();
    if (!is_closed()) read();
  }

  void on_eof() {
    saw_eof_ = true;
    if (stage_ == Stage::reading_head && head_bytes_ > 0) reject_head({});
    if (stage_ != Stage::replying) close();
  }

  error_code parse() {
    error_code error;
    incoming_.consume(parser_.put(incoming_.data(), error));
    return error;
  }

  // The bytes are counted here, since older releases of Beast do not limit a head that trickles in.
  void parse_head(size_t count) {
    head_bytes_ += count;
    const error_code error = parse();
    if (!error && parser_.is_header_done()) return answer_head();
    if ((error && error != http::error::need_more) || head_bytes_ == kMaxHeadBytes)
      reject_head(error);
  }

  void reject_head(error_code error) {
    const auto& reject = context_.handlers.reject;
    begin_reply(error == http::error::bad_content_length
                    ? reject(413, "the Content-Length is too large, or is not one number")
                    : reject(400, "this is no HTTP request, or its head is too long"));
  }

  void answer_head() {
    const auto& request = parser_.get();
    const std::string target(request.target());
    RequestHead head{std::string(request.method_string()), target.substr(0, target.find('?')),
                     [&](const char* name) { return std::string(request[name]); }};
    if (const auto length = parser_.content_length()) head.body_bytes = *length;
    std::variant<Reply, BodyHandler> result = context_.handlers.answer(head);
    if (Reply* const reply = std::get_if<Reply>(&result)) return begin_reply(std::move(*reply));
    on_body_ = std::get<BodyHandler>(std::move(result));
    stage_ = Stage::reading_body;
    if (!beast::iequals(request[http::field::expect], "100-continue")) return;
    constexpr std::string_view kContinue = "HTTP/1.1 100 Continue\r\n\r\n";  // any socket has room
    send(socket_.native_handle(), kContinue.data(), kContinue.size(), MSG_NOSIGNAL);
  }

  void parse_body() {
    if (!parser_.is_done() && incoming_.size() > 0 && parse()) return close();
    if (!parser_.is_done()) return context_.enforce_limits();
    pending_ = on_body_(std::exchange(parser_.get().body(), {}), waker());
    stage_ = Stage::pending;
    poll_reply();
  }

  Waker waker() {
    return [weak_loop = std::weak_ptr(context_.loop), weak_self = weak_from_this()] {
      const auto look = [weak_self] {
        if (const auto self = weak_self.lock()) self->poll_reply();
      };
      if (const auto loop = weak_loop.lock()) asio::post(*loop, look);
    };
  }

  void poll_reply() {
    if (!is_pending()) return;
    deadline_ = Clock::now() + kTransferTimeout;
    if (more_) return stream_more();
    if (std::optional<Reply> reply = pending_()) begin_reply(std::move(*reply));
  }

  // HTTP/1.0 has no chunked encoding: closing the connection ends the body.
  void begin_reply(Reply reply) {
    is_chunked_ = reply.more && parser_.get().version() >= kHttp11;
    std::string text = head_text(reply, is_chunked_);
    if (parser_.get().method() != http::verb::head) text += framed({std::move(reply.body)});
    more_ = std::move(reply.more);
    pending_ = nullptr;
    write(std::move(text));
  }

  void stream_more() {
    BodyChunk part = more_();
    if (part.is_last) more_ = nullptr;
    if (part.is_last || !part.text.empty()) write(framed(std::move(part)));
  }

  std::string framed(BodyChunk part) const {
    return is_chunked_ ? chunked_text(part) : std::move(part.text);
  }

  void write(std::string text) {
    stage_ = Stage::replying;
    outgoing_ = std::move(text);
    asio::async_write(socket_, asio::buffer(outgoing_),
                      [self = shared_from_this()](error_code error, size_t) {
                        if (!self->is_closed()) error ? self->close() : self->finish_write();
                      });
    if (outgoing_.size() > kMaxHeadBytes) context_.enforce_limits();
  }

  void finish_write() {
    std::string().swap(outgoing_);
    if (saw_eof_) return close();
    stage_ = more_ ? Stage::pending : Stage::lingering;
    if (more_) return poll_reply();
    shutdown(socket_.native_handle(), SHUT_WR);
  }

  tcp::socket socket_;
  const ServerContext& context_;
  Stage stage_ = Stage::reading_head;
  Clock::time_point deadline_ = Clock::now() + kTransferTimeout;
  beast::flat_buffer incoming_;
  http::request_parser<http::string_body> parser_;
  size_t head_bytes_ = 0;
  bool saw_eof_ = false;  // the client has closed its sending side, at least
  BodyHandler on_body_;
  AsyncReply pending_;
  std::function<BodyChunk()> more_;
  bool is_chunked_ = false;
  std::string outgoing_;
};

// Accepts connections, and ends those that are too old or too many.
class Acceptor {
 public:
  Acceptor(UniqueFd listener, const RequestHandlers& handlers, size_t max_connections)
      : context_{std::make_shared<asio::io_context>(), handlers, [this] { enforce_limits(); }},
        // Asio needs the family only to make sockets and addresses, which it is not asked for.
        listener_(*context_.loop, tcp::v4(), listener.release()),
        timer_(*context_.loop),
        max_connections_(max_connections) {
    listener_.non_blocking(true);
  }

  void run(const std::stop_token& stop) {
    const std::stop_callback on_stop(stop,
                                     [this] { asio::post(*context_.loop, [this] { finish(); }); });
    accept();
    tick();
    context_.loop->run();
  }

 private:
  // Uses accept4 for SOCK_CLOEXEC: Asio's sockets would leak into child processes.
  void accept() {
    is_out_of_descriptors_ = false;
    listener_.async_wait(tcp::acceptor::wait_read, [this](error_code) {
      if (!listener_.is_open()) return;
      UniqueFd client(
          accept4(listener_.native_handle(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
      // Out of fds, the listener stays readable, so accepting again would spin.
      is_out_of_descriptors_ = !client.is_open() && (errno == EMFILE || errno == ENFILE);
      if (client.is_open()) admit(std::move(client));
      if (!is_out_of_descriptors_) accept();
    });
  }

  void admit(UniqueFd client) {
    tcp::socket socket(*context_.loop);
    error_code error;
    std::ignore = socket.assign(tcp::v4(), client.get(), error);
    if (error) return;
    client.release();
    std::ignore = socket.set_option(tcp::no_delay(true), error);  // a stream's parts are small
    connections_.emplace_back(std::make_shared<Connection>(std::move(socket), context_))->read();
    enforce_limits();
  }

  void tick() {
    const bool is_ending = !listener_.is_open();
    const Clock::time_point now = Clock::now();
    for (const auto& connection : connections_) {
      if (now > connection->deadline() || (is_ending && !connection->is_owed_a_reply()))
        connection->close();
    }
    connections_.remove_if(std::mem_fn(&Connection::is_closed));
    if (is_ending && connections_.empty()) return;
    if (is_out_of_descriptors_ && !is_ending) accept();
    timer_.expires_after(is_ending ? 10ms : 1000ms);
    timer_.async_wait([this](error_code) { tick(); });
  }

  // A timer that is cancelled ticks at once.
  void finish() {
    listener_.close();
    timer_.cancel();
  }

  // Evicts the connections nearest to their deadlines.
  void enforce_limits() {
    connections_.remove_if(std::mem_fn(&Connection::is_closed));
    size_t count = 0;
    size_t bytes = 0;
    for (const auto& connection : connections_) {
      count += connection->is_pending() ? 0 : 1;
      bytes += connection->bytes_held();
    }
    for (; count > max_connections_ || bytes > kMaxBufferedBytes; --count) {
      const auto oldest = std::ranges::min_element(connections_, {}, &Connection::deadline);
      bytes -= (*oldest)->bytes_held();
      (*oldest)->close();
      connections_.erase(oldest);
    }
  }

  ServerContext context_;
  tcp::acceptor listener_;
  asio::steady_timer timer_;
  size_t max_connections_;
  bool is_out_of_descriptors_ = false;
  std::list<std::shared_ptr<Connection>> connections_;
};

}  // namespace

void serve_connections(UniqueFd listener, const RequestHandlers& handlers, size_t max_connections,
                       const std::stop_token& stop) {
  Acceptor(std::move(listener), handlers, max_connections).run(stop);
}

}  // namespace braid
