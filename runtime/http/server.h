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

// A small HTTP server. All handlers run on its one thread. Add the routes, then start(). The
// destructor waits for pending and streamed replies.
class HttpServer {
 public:
  using Handler = std::function<Reply()>;
  using AsyncHandler = std::function<AsyncReply(std::string body, const Waker& wake)>;

  static constexpr size_t kMaxBodyBytes = 4 << 20;

  // Takes a free port if `port` is 0 or unavailable. Throws std::invalid_argument if `host` is not
  // an address of this machine, or is not loopback and there is no token.
  HttpServer(const std::string& host, int port, const AuthTokens& tokens, HttpOptions options = {});
  ~HttpServer();

  int port() const;

  // Has this machine's name if the server listens on all interfaces.
  std::string url() const;

  // A read-only route. A client that may only read gets the header `Braid-Access: read-only`.
  void add_get(const std::string& path, Handler handler);

  // A mutating route. The body is ignored.
  void add_post(const std::string& path, Handler handler);

  // Hands the body to another thread, which calls `wake` when it makes progress. Access is checked
  // as for add_post(), before the body is read.
  void add_async_post(const std::string& path, AsyncHandler handler);

  // Any page could make a browser send this GET (CSRF), so browsers are redirected to `page`.
  void add_mutating_get(const std::string& path, const std::string& page, Handler handler);

  // A self-contained page with no data. A browser cannot send a token when it opens a URL, so the
  // 401 carries the page too, which then asks for one.
  void add_page(const std::string& path, std::string_view html);

  void start();

 private:
  class Router;

  std::unique_ptr<Router> router_;
  std::jthread thread_;
};

}  // namespace braid
