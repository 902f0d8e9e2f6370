#pragma once

#include <memory>
#include <thread>

#include "runtime/http/access.h"
#include "runtime/http/reply.h"

namespace braid {

struct HttpOptions {
  size_t max_connections = 128;  // besides those whose reply is pending
  std::function<Reply(int status, const std::string& reason)> error = Reply::error;
};

// A small server with one thread of its own, on which all handlers run. Add the routes, and then
// start it. Its end waits for the replies that are pending or being streamed.
class HttpServer {
 public:
  using Handler = std::function<Reply()>;
  using AsyncHandler = std::function<AsyncReply(std::string body, const Waker& wake)>;

  static constexpr size_t kMaxBodyBytes = 4 << 20;

  // Takes a free port if `port` is 0 or cannot be had. Throws std::invalid_argument if `host` is no
  // address of this machine, or is not loopback and there is no token.
  HttpServer(const std::string& host, int port, const AuthTokens& tokens, HttpOptions options = {});
  ~HttpServer();

  int port() const;

  // As a client on this machine or, off loopback, on another would write it.
  std::string url() const;

  // A GET that changes nothing. If the client may do no more, the reply says
  // `Braid-Access: read-only`.
  void add_get(const std::string& path, Handler handler);

  // A POST. Its body is ignored.
  void add_post(const std::string& path, Handler handler);

  // A POST whose body asks for work on another thread, which calls `wake` when it has done any.
  // It is guarded as a command is, before the body is read.
  void add_async_post(const std::string& path, AsyncHandler handler);

  // A GET that changes something. Any page could make a browser send it, so browsers are sent to
  // `page` instead.
  void add_mutating_get(const std::string& path, const std::string& page, Handler handler);

  // A page that loads nothing from elsewhere and holds no data. A browser cannot give a token when
  // it opens an address, so a refusal comes with the page, which then asks for one.
  void add_page(const std::string& path, std::string_view html);

  void start();

 private:
  class Router;

  std::unique_ptr<Router> router_;
  std::jthread thread_;
};

}  // namespace braid
