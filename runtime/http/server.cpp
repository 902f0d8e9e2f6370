#include "runtime/http/server.h"

#include <httplib.h>
#include <strings.h>

#include <array>
#include <map>
#include <sstream>

#include "runtime/launch/network.h"
#include "utils/descriptor.h"
#include "utils/error.h"
#include "utils/host.h"

namespace braid {
namespace {

using httplib::Request;
using httplib::Response;

constexpr size_t kLargestIgnoredBody = 64 << 10;

// Trusted types make it an error for a script to turn text into markup.
constexpr const char* kContentPolicy =
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'";

// Without the headers that would have cpp-httplib compress, match ranges with a recursive regular
// expression, or wait for a body.
std::string without_costly_headers(const std::string& head) {
  constexpr std::array<std::string_view, 4> kCostly{
      "Accept-Encoding:", "Range:", "Expect:", "Transfer-Encoding:"};
  std::string kept;
  std::istringstream lines(head);
  for (std::string line; std::getline(lines, line);) {
    const auto names_it = [&](std::string_view name) {
      return strncasecmp(line.c_str(), name.data(), name.size()) == 0;
    };
    if (std::ranges::none_of(kCostly, names_it)) kept += line + '\n';
  }
  return kept;
}

void fill(const Reply& reply, Response& response) {
  response.status = reply.status;
  response.set_content(reply.body, reply.type);
  if (reply.status == 401) response.set_header("WWW-Authenticate", "Bearer");
  if (reply.status == 429 || reply.status == 503) response.set_header("Retry-After", "1");
}

HeaderOf headers_of(const Request& request) {
  return [&request](const char* name) { return request.get_header_value(name); };
}

}  // namespace

// cpp-httplib binds, parses, routes and writes; serve_connections moves the bytes. It is shown
// heads alone. That of a request for work passes through it twice: to be admitted, and to be
// answered.
class HttpServer::Router final : public httplib::Server {
 public:
  Router(const std::string& host, int wanted_port, const Tokens& tokens, HttpOptions options)
      : port_(bind_to(host, wanted_port)),
        listener_(svr_sock_),
        address_(bound_address(listener_)),
        access_(tokens, host),
        options_(std::move(options)) {
    require(
        is_loopback_address(address_) || tokens.any(), "other machines could reach '", host,
        "', so it needs a token. Set BRAID_TOKEN, or BRAID_READ_TOKEN for one that may only read");
    ::listen(listener_.get(), SOMAXCONN);  // cpp-httplib's backlog is 5
    set_error_handler(Server::Handler([this](const Request& request, Response& response) {
      if (response.body.empty()) explain_status(request, response);
    }));
    set_default_headers({{"Cache-Control", "no-store"},
                         {"Content-Security-Policy", kContentPolicy},
                         {"X-Content-Type-Options", "nosniff"}});
  }

  int port() const { return port_; }
  const std::string& address() const { return address_; }

  void add(const std::string& method, const std::string& path, const Server::Handler& handler) {
    methods_[path] = method;
    method == "GET" ? Get(path, handler) : Post(path, handler);
  }

  // Answers the request itself if it must be refused.
  bool admits(const Request& request, Response& response, bool changes,
              size_t largest_body = kLargestIgnoredBody) const {
    std::optional<Refusal> refusal = access_.check(headers_of(request), changes);
    if (!refusal && pass_.body_bytes.value_or(0) > largest_body)
      refusal = {413, concat("the body is over this route's limit of ",
                             with_commas(static_cast<int64_t>(largest_body)), " bytes")};
    if (refusal) refuse(response, refusal->status, refusal->reason);
    return !refusal;
  }

  Server::Handler guarded(HttpServer::Handler handler, bool changes) const {
    return [this, changes, make_reply = std::move(handler)](const Request& request,
                                                            Response& response) {
      if (!admits(request, response, changes)) return;
      fill(make_reply(), response);
      if (access_.check(headers_of(request), /*changes=*/true))
        response.set_header("Braid-Access", "read-only");
    };
  }

  Server::Handler deferred(WorkHandler handler) {
    return [this, work = std::move(handler)](const Request& request, Response& response) {
      if (pass_.reply) return fill(*pass_.reply, response);
      if (!admits(request, response, /*changes=*/true, kLargestBody)) return;
      if (!pass_.body_bytes)
        return refuse(response, 411, "send the body in one piece, with a Content-Length");
      pass_.work = &work;
    };
  }

  void serve(const std::stop_token& until) {
    serve_connections(
        listener_.get(), [this](const std::string& head) { return answer(head); },
        options_.most_connections, until);
  }

 private:
  // What goes with the head that is passing through cpp-httplib.
  struct Pass {
    std::optional<Reply> reply;
    std::optional<size_t> body_bytes;
    const WorkHandler* work = nullptr;  // that has admitted it
  };

  int bind_to(const std::string& host, int wanted_port) {
    // The default, SO_REUSEPORT, would let two jobs share a port and each other's requests.
    set_socket_options([](socket_t socket) {
      const int yes = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    });
    if (wanted_port != 0 && bind_to_port(host, wanted_port)) return wanted_port;
    stop();  // or later releases refuse to bind after a failure
    const int any = bind_to_any_port(host);
    require(any > 0, "'", host,
            "' is no address of this machine. Use 127.0.0.1, or 0.0.0.0 for all of them");
    return any;
  }

  std::variant<std::string, Upload> answer(const std::string& head) {
    std::string bytes = pass_through(head, {});
    if (pass_.work == nullptr) return bytes;
    return Upload{pass_.body_bytes.value_or(0),
                  lower_case(head).find("\nexpect:") != std::string::npos,
                  [this, head, work = pass_.work](const std::string& body, const Wake& wake) {
                    return begin_work(*work, head, body, wake);
                  }};
  }

  PendingBytes begin_work(const WorkHandler& work, const std::string& head, const std::string& body,
                          const Wake& wake) {
    PendingReply pending;
    try {
      pending = work(body, wake);
    } catch (const std::exception&) {
      pending = [error = std::current_exception()]() -> std::optional<Reply> {
        std::rethrow_exception(error);
      };
    }
    return [this, head, pending]() -> std::optional<std::string> {
      std::optional<Reply> reply;
      try {
        reply = pending();
      } catch (const std::exception& error) {
        reply = options_.refusal(500, error.what());
      }
      return reply ? std::optional(pass_through(head, std::move(reply))) : std::nullopt;
    };
  }

  std::string pass_through(const std::string& head, std::optional<Reply> reply) {
    const std::string request = without_costly_headers(head);
    httplib::detail::BufferStream stream;  // the reply is appended to the request
    stream.write(request.data(), request.size());
    pass_ = {std::move(reply)};
    process(*this, stream, [this](Request& parsed) { hide_body(parsed); });
    pass_.reply.reset();
    return stream.get_buffer().substr(request.size());
  }

  void hide_body(Request& request) {
    constexpr const char* kLength = "Content-Length";
    if (request.has_header(kLength))
      pass_.body_bytes = std::strtoull(request.get_header_value(kLength).c_str(), nullptr, 10);
    request.headers.erase(kLength);
    request.set_header(kLength, "0");
  }

  // A template, since later releases also take the two ends' addresses.
  template <class Self>
  static void process(Self& self, httplib::Stream& stream,
                      const std::function<void(Request&)>& prepare) {
    bool closed = false;
    if constexpr (requires { self.process_request(stream, true, closed, prepare); }) {
      self.process_request(stream, /*close_connection=*/true, closed, prepare);
    } else {
      self.process_request(stream, "", 0, "", 0, /*close_connection=*/true, closed, prepare);
    }
  }

  void refuse(Response& response, int status, const std::string& reason) const {
    fill(options_.refusal(status, reason), response);
  }

  // For one that cpp-httplib has set.
  void explain_status(const Request& request, Response& response) const {
    if (response.status != 404) {
      return refuse(response, response.status,
                    response.status < 500 ? "this is no HTTP request, or its head is too long"
                                          : "the server has failed");
    }
    if (const std::optional<Refusal> refusal =
            access_.check(headers_of(request), /*changes=*/false))
      return refuse(response, refusal->status, refusal->reason);
    if (const auto route = methods_.find(request.path); route != methods_.end()) {
      response.set_header("Allow", route->second);
      return refuse(response, 405, "this route takes " + route->second);
    }
    std::vector<std::string> routes;
    routes.reserve(methods_.size());
    for (const auto& [known, method] : methods_) routes.push_back(concat(method, ' ', known));
    refuse(response, 404, "no such route. There are: " + join(routes, ", "));
  }

  int port_;
  Descriptor listener_;
  std::string address_;
  Access access_;
  HttpOptions options_;
  std::map<std::string, std::string> methods_;  // by path
  Pass pass_;
};

HttpServer::HttpServer(const std::string& host, int port, const Tokens& tokens, HttpOptions options)
    : router_(std::make_unique<Router>(host, port, tokens, std::move(options))) {}

HttpServer::~HttpServer() = default;

int HttpServer::port() const { return router_->port(); }

std::string HttpServer::url() const {
  std::string host = router_->address();
  if (host == "0.0.0.0" || host == "::") host = host_name();
  if (host.find(':') != std::string::npos) host = concat('[', host, ']');
  return concat("http://", host, ':', port());
}

void HttpServer::add_query(const std::string& path, Handler handler) {
  router_->add("GET", path, router_->guarded(std::move(handler), /*changes=*/false));
}

void HttpServer::add_command(const std::string& path, Handler handler) {
  router_->add("POST", path, router_->guarded(std::move(handler), /*changes=*/true));
}

void HttpServer::add_work(const std::string& path, WorkHandler handler) {
  router_->add("POST", path, router_->deferred(std::move(handler)));
}

void HttpServer::add_command_by_get(const std::string& path, const std::string& page,
                                    Handler handler) {
  const auto run = router_->guarded(std::move(handler), /*changes=*/true);
  router_->add("GET", path, [run, page](const Request& request, Response& response) {
    if (request.method == "HEAD" || is_from_browser(headers_of(request)))
      return response.set_redirect(page);
    run(request, response);
  });
}

void HttpServer::add_page(const std::string& path, std::string_view html) {
  router_->add("GET", path, [this, html](const Request& request, Response& response) {
    if (!router_->admits(request, response, /*changes=*/false) && response.status != 401) return;
    response.set_content(html.data(), html.size(), "text/html; charset=utf-8");
  });
}

void HttpServer::start() {
  thread_ = std::jthread([this](const std::stop_token& stop) { router_->serve(stop); });
}

}  // namespace braid
