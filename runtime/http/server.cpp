#include "runtime/http/server.h"

#include <httplib.h>
#include <netdb.h>
#include <strings.h>

#include <array>
#include <map>
#include <sstream>

#include "runtime/http/connections.h"
#include "utils/descriptor.h"
#include "utils/error.h"
#include "utils/host.h"

namespace braid {
namespace {

using httplib::Request;
using httplib::Response;

constexpr size_t kLargestBody = 64 << 10;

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

bool is_oversized(const Request& request) {
  return std::strtoull(request.get_header_value("Content-Length").c_str(), nullptr, 10) >
         kLargestBody;
}

void ignore_body(Request& request) {
  if (is_oversized(request)) return;  // it will be refused
  request.headers.erase("Content-Length");
  request.set_header("Content-Length", "0");
}

void say(Response& response, int status, const std::string& text) {
  response.status = status;
  response.set_content(text + '\n', Reply().type);
}

HeaderOf headers_of(const Request& request) {
  return [&request](const char* name) { return request.get_header_value(name); };
}

std::string bound_address(int socket) {
  sockaddr_storage address{};
  socklen_t size = sizeof address;
  getsockname(socket, reinterpret_cast<sockaddr*>(&address), &size);
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(reinterpret_cast<sockaddr*>(&address), size, text.data(), text.size(), nullptr, 0,
              NI_NUMERICHOST);
  return text.data();
}

}  // namespace

// cpp-httplib binds, parses, routes and writes; serve_connections moves the bytes.
class HttpServer::Router final : public httplib::Server {
 public:
  Router(const std::string& host, int wanted_port, const Tokens& tokens)
      : port_(bind_to(host, wanted_port)),
        listener_(svr_sock_),
        address_(bound_address(listener_.get())),
        access_(tokens, on_loopback(), host) {
    require(
        on_loopback() || tokens.full || tokens.read_only, "other machines could reach '", host,
        "', so it needs a token. Set BRAID_TOKEN, or BRAID_READ_TOKEN for one that may only read");
    ::listen(listener_.get(), SOMAXCONN);  // cpp-httplib's backlog is 5
    set_pre_routing_handler([](const Request& request, Response& response) {
      if (!is_oversized(request)) return HandlerResponse::Unhandled;
      say(response, 413, "no route takes a body");
      return HandlerResponse::Handled;
    });
    set_default_headers({{"Cache-Control", "no-store"},
                         {"Content-Security-Policy", kContentPolicy},
                         {"X-Content-Type-Options", "nosniff"}});
  }

  int port() const { return port_; }
  const std::string& address() const { return address_; }
  bool on_loopback() const { return address_.starts_with("127.") || address_ == "::1"; }

  void add(const std::string& method, const std::string& path, const Server::Handler& handler) {
    methods_[path] = method;
    method == "GET" ? Get(path, handler) : Post(path, handler);
  }

  // Answers the request itself if it must be refused.
  bool admits(const Request& request, Response& response, bool changes) const {
    const std::optional<Refusal> refusal = access_.check(headers_of(request), changes);
    if (!refusal) return true;
    say(response, refusal->status, refusal->reason);
    if (refusal->status == 401) response.set_header("WWW-Authenticate", "Bearer");
    return false;
  }

  Server::Handler guarded(HttpServer::Handler handler, bool changes) const {
    return [this, changes, make_reply = std::move(handler)](const Request& request,
                                                            Response& response) {
      if (!admits(request, response, changes)) return;
      const Reply reply = make_reply();
      response.set_content(reply.body, reply.type);
    };
  }

  void serve(const std::stop_token& until) {
    const auto unknown = [this](const Request& request, Response& response) {
      if (response.status == 404) explain_missing_route(request.path, response);
    };
    set_error_handler(Server::Handler(unknown));
    serve_connections(
        listener_.get(), [this](const std::string& head) { return answer(head); }, until);
  }

 private:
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

  std::string answer(const std::string& head) {
    const std::string request = without_costly_headers(head);
    httplib::detail::BufferStream stream;  // the reply is appended to the request
    stream.write(request.data(), request.size());
    process(*this, stream);
    return stream.get_buffer().substr(request.size());
  }

  // A template, since later releases also take the two ends' addresses.
  template <class Self>
  static void process(Self& self, httplib::Stream& stream) {
    bool closed = false;
    if constexpr (requires { self.process_request(stream, true, closed, ignore_body); }) {
      self.process_request(stream, /*close_connection=*/true, closed, ignore_body);
    } else {
      self.process_request(stream, "", 0, "", 0, /*close_connection=*/true, closed, ignore_body);
    }
  }

  void explain_missing_route(const std::string& path, Response& response) const {
    if (const auto route = methods_.find(path); route != methods_.end()) {
      response.set_header("Allow", route->second);
      return say(response, 405, "this route takes " + route->second);
    }
    std::vector<std::string> routes;
    routes.reserve(methods_.size());
    for (const auto& [known, method] : methods_) routes.push_back(concat(method, ' ', known));
    say(response, 404, "no such route. There are: " + join(routes, ", "));
  }

  int port_;
  Descriptor listener_;
  std::string address_;
  Access access_;
  std::map<std::string, std::string> methods_;  // by path
};

HttpServer::HttpServer(const std::string& host, int port, const Tokens& tokens)
    : router_(std::make_unique<Router>(host, port, tokens)) {}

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
