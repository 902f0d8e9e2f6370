#include "runtime/http/server.h"

#include <sys/socket.h>

#include <atomic>

#include "tests/support/errors.h"
#include "tests/support/http_client.h"

namespace braid::test {
namespace {

class Served {
 public:
  explicit Served(const char* host = "127.0.0.1", const AuthTokens& tokens = {},
                  int wanted_port = 0)
      : server_(host, wanted_port, tokens) {
    const auto change = [this] { return Reply{concat(++changes_)}; };
    server_.add_get("/read", [] { return Reply{"secret"}; });
    server_.add_get("/large", [] { return Reply{std::string(16 << 20, 'x')}; });
    server_.add_get("/broken", []() -> Reply { throw std::runtime_error("a bug"); });
    server_.add_post("/change", change);
    server_.add_mutating_get("/", "/page", change);
    server_.add_page("/page", "<p>page");
    server_.start();
  }

  int port() const { return server_.port(); }
  int changes() const { return changes_; }
  int status(const std::string& request, const std::string& headers = "") const {
    return http(port(), request, headers).status;
  }

 private:
  std::atomic<int> changes_ = 0;
  HttpServer server_;
};

TEST(HttpServer, RoutesByMethodAndPath) {
  const Served served;
  EXPECT_EQ(http(served.port(), "GET /read?x=1").body, "secret");
  EXPECT_EQ(http(served.port(), "POST /change").body, "1");
  EXPECT_EQ(http(served.port(), "GET /").body, "2");
  EXPECT_EQ(
      http_exchange(served.port(), "POST /change HTTP/1.0\r\nContent-Length: 2\r\n\r\n{}").body,
      "3");
  EXPECT_THAT(http(served.port(), "GET /change").head, says(" 405 ", "Allow: POST"));
  EXPECT_EQ(served.status("POST /read"), 405);
  EXPECT_THAT(http(served.port(), "GET /other").body, says("no such route", "GET /read"));
  EXPECT_EQ(served.status("HEAD /"), 302);
  EXPECT_EQ(served.status("GET /broken"), 500);
  EXPECT_EQ(served.changes(), 3);
  EXPECT_THAT(http(served.port(), "GET /page").head,
              says("text/html", "default-src 'none'", "frame-ancestors 'none'"));
}

TEST(HttpServer, LetsNoOtherSiteChangeAnythingThroughABrowser) {
  const Served served;
  for (const char* sign : {"User-Agent: Mozilla/5.0\r\n", "Accept: text/html,*/*\r\n",
                           "Sec-Fetch-Site: cross-site\r\n", "Referer: http://other.example/\r\n",
                           "Origin: null\r\n"}) {
    EXPECT_THAT(http(served.port(), "GET /", sign).head, says(" 302 ", "Location: /page")) << sign;
  }
  for (const char* sign :
       {"Origin: http://other.example\r\n", "Origin: null\r\n", "Origin: http://localhost:1\r\n",
        "Sec-Fetch-Site: cross-site\r\n", "Sec-Fetch-Site: same-site\r\n"}) {
    EXPECT_EQ(served.status("POST /change", sign), 403) << sign;
  }
  // As when another site's name has been pointed at loopback.
  for (const char* name :
       {"other.example", "127.0.0.1.other.example:80", "localhost.other.example"}) {
    const std::string rebound = concat("Host: ", name, "\r\nOrigin: http://", name, "\r\n");
    for (const char* request : {"POST /change", "GET /read", "GET /page"})
      EXPECT_EQ(served.status(request, rebound), 403);
  }
  EXPECT_EQ(served.changes(), 0);
  EXPECT_EQ(
      served.status("POST /change", concat("Origin: http://localhost:", served.port(), "\r\n")),
      200);
  for (const char* name : {"127.0.0.1:8000", "LOCALHOST", "[::1]:8000", "[::1]"}) {
    EXPECT_EQ(served.status("GET /read", concat("Host: ", name, "\r\n")), 200) << name;
  }
}

void expect_tokens_to_guard(const char* host) {
  SCOPED_TRACE(host);
  const Served served(host, {"all-of-it", "just-look"});
  const auto bearing = [](const char* token) {
    return concat("Authorization: Bearer ", token, "\r\n");
  };
  for (const std::string& headers :
       {std::string(), bearing(""), bearing("all-of-i"), bearing("all-of-iT")}) {
    for (const char* request : {"GET /read", "GET /", "POST /change", "GET /other"}) {
      EXPECT_THAT(http(served.port(), request, headers).head,
                  says(" 401 ", "WWW-Authenticate: Bearer"));
    }
  }
  const HttpReply page = http(served.port(), "GET /page");
  EXPECT_EQ(std::pair(page.status, page.body), std::pair(401, std::string("<p>page")));
  EXPECT_EQ(served.status("GET /read", bearing("just-look")), 200);
  EXPECT_EQ(served.status("GET /", bearing("just-look")), 403);
  EXPECT_EQ(served.status("POST /change", bearing("just-look")), 403);
  EXPECT_EQ(served.changes(), 0);
  EXPECT_EQ(served.status("GET /", bearing("all-of-it")), 200);
  EXPECT_EQ(served.status("POST /change", "authorization: bearer all-of-it\r\nHost: node7\r\n"),
            200);
}

TEST(HttpServer, WantsATokenOffLoopbackAndWhereverOneIsSet) {
  EXPECT_THAT([] { Served("0.0.0.0"); }, fails_saying<std::invalid_argument>("BRAID_TOKEN"));
  for (const char* host : {"0.0.0.0", "127.0.0.1"}) expect_tokens_to_guard(host);
}

TEST(HttpServer, TakesAnotherPortIfItsOwnIsTakenAndFreesItWhenDone) {
  int port = 0;
  {
    const Served first;
    port = first.port();
    const Served second("127.0.0.1", {}, port);
    EXPECT_NE(second.port(), port);
    EXPECT_EQ(second.status("POST /change"), 200);
    EXPECT_EQ(first.status("GET /read"), 200);
    EXPECT_EQ(first.changes(), 0);
  }
  EXPECT_EQ(Served("127.0.0.1", {}, port).port(), port);
}

TEST(HttpServer, RefusesWhatIsMalformedOrOversized) {
  const Served served;
  const std::string filler(1 << 20, '1');
  const auto status = [&](const std::string& request) {
    return http_exchange(served.port(), request).status;
  };
  EXPECT_THAT(status("GET /" + filler), testing::AnyOf(400, 414));
  EXPECT_EQ(status("GET / HTTP/1.1\r\nCookie: " + filler), 400);
  EXPECT_EQ(status("POST /change HTTP/1.1\r\nContent-Length: 1048576\r\n\r\n" + filler), 413);
  EXPECT_EQ(status("POST /change HTTP/1.1\r\nContent-Length: 99999999999999999999\r\n\r\n"), 413);
  EXPECT_EQ(status(std::string("\x16\x03\x01\0\xff\n\n", 7)), 400);
  EXPECT_EQ(status("GET / HTT"), 400);
  EXPECT_EQ(status(""), 0);
  EXPECT_EQ(served.changes(), 0);
  const std::string costly =
      concat("Range: bytes=0-", filler.substr(0, 8000), "\r\nAccept-Encoding: br, gzip\r\n");
  EXPECT_EQ(http(served.port(), "GET /read", costly).body, "secret");
}

TEST(HttpServer, AnswersPastClientsThatAreIdleOrSlow) {
  std::vector<UniqueFd> clients;
  const Served served;  // it must end while they are still connected
  for (int i = 0; i < 300; ++i) {
    clients.push_back(connect_to_loopback(served.port()));
    const std::string text = i == 299     ? "GET /large HTTP/1.1\r\n\r\n"
                             : i % 2 == 0 ? ""
                                          : "GET /read HT";
    send(clients.back().get(), text.data(), text.size(), MSG_NOSIGNAL);
  }
  EXPECT_EQ(http(served.port(), "GET /read").body, "secret");
  EXPECT_EQ(http(served.port(), "GET /large").body.size(), 16U << 20);
  char byte = 0;
  EXPECT_EQ(recv(clients.front().get(), &byte, 1, MSG_DONTWAIT), 0) << "the oldest makes way";
  EXPECT_EQ(recv(clients[298].get(), &byte, 1, MSG_DONTWAIT), -1) << "the newest are still open";
}

}  // namespace
}  // namespace braid::test
