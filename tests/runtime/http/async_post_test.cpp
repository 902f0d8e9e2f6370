#include <sys/socket.h>

#include <future>

#include "runtime/http/server.h"
#include "tests/support/errors.h"
#include "tests/support/http_client.h"

namespace braid::test {
namespace {

// /work gives a body back: at once or, if the body is "later", when the test says so. /stream ends
// when the test says so or, if the body is "flood", never pauses.
class AsyncPost : public testing::Test {
 protected:
  AsyncPost() {
    server->add_async_post(
        "/work", [this](const std::string& body, const Waker& wake) -> AsyncReply {
          if (body == "throw") throw std::runtime_error("a bug");
          if (body != "later") return [body] { return Reply{body}; };
          taken.set_value(wake);
          const std::shared_ptr<void> mark(nullptr, [this](void*) { let_go.set_value(); });
          return [this, mark] { return is_done ? std::optional(Reply{"done"}) : std::nullopt; };
        });
    server->add_async_post(
        "/stream", [this](const std::string& body, const Waker& wake) -> AsyncReply {
          taken.set_value(wake);
          const std::shared_ptr<void> mark(nullptr, [this](void*) { let_go.set_value(); });
          const auto more = [this, body, mark]() -> BodyChunk {
            ++parts;
            if (body == "flood") return {std::string(1 << 20, 'x')};
            return is_done ? BodyChunk{"the last part", true} : BodyChunk{};
          };
          return [more] { return Reply{.body = "first", .more = more}; };
        });
    server->start();
  }

  static void send_text(const UniqueFd& client, const std::string& text) {
    ASSERT_EQ(send(client.get(), text.data(), text.size(), MSG_NOSIGNAL), std::ssize(text));
  }

  UniqueFd begin(size_t length, const std::string& sequel) const {
    UniqueFd client = connect_to_loopback(port);
    send_text(client, concat("POST /work HTTP/1.1\r\ncontent-length: ", length, "\r\n", sequel));
    return client;
  }

  // Returns once the first part has come.
  UniqueFd begin_stream(const std::string& body, const char* version = "1.1") const {
    UniqueFd client = connect_to_loopback(port);
    send_text(client, concat("POST /stream HTTP/", version, "\r\ncontent-length: ", body.size(),
                             "\r\n\r\n", body));
    char byte = 0;
    EXPECT_EQ(recv(client.get(), &byte, 1, MSG_PEEK), 1);
    return client;
  }

  bool is_let_go() {
    return let_go.get_future().wait_for(std::chrono::seconds(20)) == std::future_status::ready;
  }

  HttpReply post(const std::string& body, const std::string& headers = "") const {
    return http_reply(begin(body.size(), headers + "\r\n" + body));
  }

  std::promise<Waker> taken;
  std::promise<void> let_go;
  std::atomic<bool> is_done = false;
  std::atomic<int> parts = 0;  // how often a stream was asked for more
  std::unique_ptr<HttpServer> server =
      std::make_unique<HttpServer>("127.0.0.1", 0, AuthTokens(), HttpOptions{.max_connections = 8});
  int port = server->port();
};

TEST_F(AsyncPost, TakesABodyOfAnyBytesAndAnyTypeUpToTheLimit) {
  for (const std::string& body : {std::string(), std::string("a\r\n\r\n\0b", 7),
                                  std::string(HttpServer::kMaxBodyBytes, 'x')}) {
    const HttpReply reply = post(body, "Content-Type: application/x-www-form-urlencoded\r\n");
    EXPECT_EQ(reply.status, 200);
    EXPECT_TRUE(reply.body == body) << body.size();
  }
  EXPECT_EQ(http_reply(begin(2, "\r\nab and more")).body, "ab");
  EXPECT_THAT(post("throw").head, says(" 500 "));
}

TEST_F(AsyncPost, AnswersExpect100Continue) {
  const UniqueFd client = begin(2, "Expect: 100-continue\r\n\r\n");
  std::string leave(25, ' ');
  recv(client.get(), leave.data(), leave.size(), MSG_WAITALL);
  EXPECT_EQ(leave, "HTTP/1.1 100 Continue\r\n\r\n");
  send_text(client, "ab");
  EXPECT_EQ(http_reply(client).body, "ab");
}

TEST_F(AsyncPost, RefusesByTheHeadAlone) {
  EXPECT_EQ(http_reply(begin(HttpServer::kMaxBodyBytes + 1, "\r\n")).status, 413);
  EXPECT_EQ(post(std::string(64 << 20, 'x')).status, 413) << "also if the client sends it all";
  EXPECT_EQ(http_reply(begin(9, "Origin: http://other.example\r\n\r\n")).status, 403);
  EXPECT_EQ(http(port, "POST /work", "Transfer-Encoding: chunked\r\n").status, 411);
  EXPECT_EQ(http_exchange(port, "POST /work HTTP/1.1\r\nContent-Length: 9\r\n\r\ncut").status, 0);
}

TEST_F(AsyncPost, APendingReplyBlocksNobodyAndIsNeverEvicted) {
  const UniqueFd patient = begin(5, "\r\nlater");
  const Waker wake = taken.get_future().get();
  std::vector<UniqueFd> idle(30);
  for (UniqueFd& client : idle) client = begin(9, "\r\nslow");
  EXPECT_EQ(post("next").body, "next");
  is_done = true;
  wake();
  EXPECT_EQ(http_reply(patient).body, "done");
}

TEST_F(AsyncPost, IsDestroyedWhenItsClientLeaves) {
  UniqueFd client = begin(5, "\r\nlater");
  const Waker wake = taken.get_future().get();
  client = UniqueFd();
  EXPECT_EQ(let_go.get_future().wait_for(std::chrono::seconds(20)), std::future_status::ready);
  server.reset();
  wake();
}

TEST_F(AsyncPost, IsAnsweredBeforeTheServerEnds) {
  const UniqueFd idle = connect_to_loopback(port);
  const UniqueFd patient = begin(5, "\r\nlater");
  const Waker wake = taken.get_future().get();
  const std::jthread ending([&] { server.reset(); });
  EXPECT_EQ(http_reply(idle).status, 0);
  EXPECT_THROW(connect_to_loopback(port), std::invalid_argument);
  is_done = true;
  wake();
  EXPECT_EQ(http_reply(patient).body, "done");
}

TEST_F(AsyncPost, AStreamGoesInChunksAndIsFinishedBeforeTheServerEnds) {
  const UniqueFd client = begin_stream("");
  const UniqueFd idle = connect_to_loopback(port);
  const std::jthread ending([&] { server.reset(); });
  EXPECT_EQ(http_reply(idle).status, 0);
  is_done = true;
  taken.get_future().get()();
  const HttpReply reply = http_reply(client);
  EXPECT_THAT(reply.head, says("Transfer-Encoding: chunked"));
  EXPECT_EQ(reply.body, "5\r\nfirst\r\nd\r\nthe last part\r\n0\r\n\r\n");
}

TEST_F(AsyncPost, AStreamHasNoChunksInHttp10) {
  is_done = true;
  EXPECT_EQ(http_reply(begin_stream("", "1.0")).body, "firstthe last part");
}

TEST_F(AsyncPost, AStreamIsDestroyedWhenItsClientLeaves) {
  begin_stream("");
  EXPECT_TRUE(is_let_go());
}

TEST_F(AsyncPost, AStreamThatIsNotReadIsNotPolledAndIsEvicted) {
  const UniqueFd deaf = begin_stream("flood");
  for (int i = 0; i < 200; ++i) ASSERT_EQ(post("next").body, "next");
  EXPECT_LT(parts, 40) << "a socket holds a few megabytes";
  std::vector<UniqueFd> idle(30);
  for (UniqueFd& client : idle) client = begin(9, "\r\nslow");
  EXPECT_TRUE(is_let_go());
}

}  // namespace
}  // namespace braid::test
