#pragma once

#include <memory>
#include <thread>

#include "runtime/config/json_text.h"
#include "runtime/http/access.h"

namespace braid {

struct Reply {
  std::string body;
  std::string type = "text/plain; charset=utf-8";

  static Reply json(const Json& value) { return {json_text(value), "application/json"}; }
};

// A small server beside a job, with one thread of its own, on which all handlers run. No route
// takes a body. Add the routes, and then start it.
class HttpServer {
 public:
  using Handler = std::function<Reply()>;

  // Takes a free port if `port` is 0 or cannot be had. Throws std::invalid_argument if `host` is no
  // address of this machine, or is not loopback and there is no token.
  HttpServer(const std::string& host, int port, const Tokens& tokens);
  ~HttpServer();

  int port() const;

  // As a client on this machine or, off loopback, on another would write it.
  std::string url() const;

  // A GET that changes nothing.
  void add_query(const std::string& path, Handler handler);

  // A POST.
  void add_command(const std::string& path, Handler handler);

  // A GET that changes something. Any page could make a browser send it, so browsers are sent to
  // `page` instead.
  void add_command_by_get(const std::string& path, const std::string& page, Handler handler);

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
