#include <sys/socket.h>

#include <future>

#include "runtime/http/server.h"
#include "tests/support/errors.h"
#include "tests/support/http_client.h"

namespace braid::test {
namespace {

// Its one route gives a body back: at once or, if the body is "later", when the test says so.
class Work : public testing::Test {
 protected:
  Work() {
    server->add_work("/work", [this](const std::string& body, const Wake& wake) -> PendingReply {
      if (body == "throw") throw std::runtime_error("a bug");
      if (body != "later") return [body] { return Reply{body}; };
      taken.set_value(wake);
      const std::shared_ptr<void> mark(nullptr, [this](void*) { let_go.set_value(); });
      return [this, mark] { return is_done ? std::optional(Reply{"done"}) : std::nullopt; };
    });
    server->start();
  }

  static void send_text(const Descriptor& client, const std::string& text) {
    ASSERT_EQ(send(client.get(), text.data(), text.size(), MSG_NOSIGNAL), std::ssize(text));
  }

  Descriptor begin(size_t length, const std::string& sequel) const {
    Descriptor client = connect_to_loopback(port);
    send_text(client, concat("POST /work HTTP/1.1\r\ncontent-length: ", length, "\r\n", sequel));
    return client;
  }

  HttpReply post(const std::string& body, const std::string& headers = "") const {
    return http_reply(begin(body.size(), headers + "\r\n" + body));
  }

  std::promise<Wake> taken;
  std::promise<void> let_go;
  std::atomic<bool> is_done = false;
  std::unique_ptr<HttpServer> server =
      std::make_unique<HttpServer>("127.0.0.1", 0, Tokens(), HttpOptions{.most_connections = 8});
  int port = server->port();
};

TEST_F(Work, TakesABodyOfAnyBytesAndAnyTypeUpToTheLimit) {
  for (const std::string& body : {std::string(), std::string("a\r\n\r\n\0b", 7),
                                  std::string(HttpServer::kLargestBody, 'x')}) {
    const HttpReply reply = post(body, "Content-Type: application/x-www-form-urlencoded\r\n");
    EXPECT_EQ(reply.status, 200);
    EXPECT_TRUE(reply.body == body) << body.size();
  }
  EXPECT_EQ(http_reply(begin(2, "\r\nab and more")).body, "ab");
  EXPECT_THAT(post("throw").head, says(" 500 "));
}

TEST_F(Work, TellsAClientThatAsksToGoOn) {
  const Descriptor client = begin(2, "Expect: 100-continue\r\n\r\n");
  std::string leave(25, ' ');
  recv(client.get(), leave.data(), leave.size(), MSG_WAITALL);
  EXPECT_EQ(leave, "HTTP/1.1 100 Continue\r\n\r\n");
  send_text(client, "ab");
  EXPECT_EQ(http_reply(client).body, "ab");
}

TEST_F(Work, RefusesByTheHeadAlone) {
  EXPECT_EQ(http_reply(begin(HttpServer::kLargestBody + 1, "\r\n")).status, 413);
  EXPECT_EQ(post(std::string(64 << 20, 'x')).status, 413) << "also if the client sends it all";
  EXPECT_EQ(http_reply(begin(9, "Origin: http://other.example\r\n\r\n")).status, 403);
  EXPECT_EQ(http(port, "POST /work", "Transfer-Encoding: chunked\r\n").status, 411);
  EXPECT_EQ(http_exchange(port, "POST /work HTTP/1.1\r\nContent-Length: 9\r\n\r\ncut").status, 0);
}

TEST_F(Work, APendingReplyHoldsNobodyUpAndNeverMakesWay) {
  const Descriptor patient = begin(5, "\r\nlater");
  const Wake wake = taken.get_future().get();
  std::vector<Descriptor> idle(30);
  for (Descriptor& client : idle) client = begin(9, "\r\nslow");
  EXPECT_EQ(post("next").body, "next");
  is_done = true;
  wake();
  EXPECT_EQ(http_reply(patient).body, "done");
}

TEST_F(Work, IsLetGoWhenItsClientLeaves) {
  Descriptor client = begin(5, "\r\nlater");
  const Wake wake = taken.get_future().get();
  client = Descriptor();
  EXPECT_EQ(let_go.get_future().wait_for(std::chrono::seconds(20)), std::future_status::ready);
  server.reset();
  wake();
}

TEST_F(Work, IsAnsweredBeforeTheServerEnds) {
  const Descriptor idle = connect_to_loopback(port);
  const Descriptor patient = begin(5, "\r\nlater");
  const Wake wake = taken.get_future().get();
  const std::jthread ending([&] { server.reset(); });
  EXPECT_EQ(http_reply(idle).status, 0);
  EXPECT_THROW(connect_to_loopback(port), std::invalid_argument);
  is_done = true;
  wake();
  EXPECT_EQ(http_reply(patient).body, "done");
}

}  // namespace
}  // namespace braid::test
