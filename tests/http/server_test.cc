#include <future>

#include "http/address.h"
#include "loopback.h"

namespace dsec::http {
namespace {

using testing::AllOf;
using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

// Sends one request to a new server, and reads until the server closes.
std::string ask(const Handler& handler, std::string_view request) {
  const LoopbackServer server(handler);
  RawSocket client(server);
  EXPECT_TRUE(client.send(request));
  std::string answer = client.read_to_end();
  EXPECT_EQ(client.ending(), 0);
  return answer;
}

constexpr std::string_view kLastGet = "GET / HTTP/1.1\r\nConnection: close\r\n\r\n";

Task<Result<>> refuse(Exchange&) { co_return fail(Code::forbidden, "no entry"); }

Task<Result<>> stream(Exchange& exchange) {
  const Head head;
  DSEC_CO_CHECK(co_await exchange.begin(head));
  DSEC_CO_CHECK(co_await exchange.write("one"));
  DSEC_CO_CHECK(co_await exchange.write(""));
  DSEC_CO_CHECK(co_await exchange.write("sixteen letters."));
  if (!exchange.segments().empty()) {
    co_return fail(Code::internal, "half-way");
  }
  co_return co_await exchange.finish();
}

TEST(Server, DecodesTheTargetAndAnswersWithALength) {
  EXPECT_EQ(
      ask(echo,
          "PUT /a%2Fb/c+d?x=1+2&y HTTP/1.1\r\nConnection: close\r\n"
          "X-Request-Id: 7\r\nContent-Length: 2\r\n\r\nhi"),
      "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nX-Request-Id: 7\r\nContent-Length: 33\r\n"
      "Connection: close\r\n\r\nPUT [a/b] [c+d] {x=1 2} {y=} <hi>");
}

TEST(Server, AnswersPipelinedRequestsInOrder) {
  const std::string answers = ask(echo, cat("POST /1 HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
                                            "1\r\na\r\n2;note\r\nbc\r\n0\r\nTrailer: x\r\n\r\n"
                                            "POST /2 HTTP/1.1\r\nContent-Length: 1\r\n\r\nd\r\n",
                                            kLastGet));
  EXPECT_THAT(answers, testing::MatchesRegex(".*POST .1. <abc>.*POST .2. <d>.*GET <>"));
}

TEST(Server, SendsContinueOnlyWhenTheBodyIsRead) {
  constexpr std::string_view kHead =
      "PUT / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n";
  EXPECT_THAT(ask(refuse, kHead), StartsWith("HTTP/1.1 403"));

  const LoopbackServer server(echo);
  RawSocket client(server);
  client.send(kHead);
  EXPECT_EQ(client.read_until("\r\n\r\n"), "HTTP/1.1 100 Continue\r\n\r\n");
  client.send("hi");
  EXPECT_THAT(client.read_until(">"), EndsWith("<hi>"));
}

TEST(Server, RefusesADeclaredLengthOverTheLimitWithoutWaitingForIt) {
  EXPECT_THAT(ask(echo, "PUT / HTTP/1.1\r\nContent-Length: 1048577\r\n\r\n"),
              StartsWith("HTTP/1.1 413"));
}

TEST(Server, RefusesAChunkedBodyOverTheLimit) {
  EXPECT_THAT(ask(echo, cat("PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n100001\r\n",
                            std::string(kMiB + 1, 'x'), "\r\n0\r\n\r\n")),
              StartsWith("HTTP/1.1 413"));
}

TEST(Server, AClientThatSendsAllOfARefusedBodyStillGetsTheAnswer) {
  EXPECT_THAT(ask(refuse, cat("PUT / HTTP/1.1\r\nContent-Length: ", 64 * kMiB, "\r\n\r\n",
                              std::string(64 * kMiB, 'x'))),
              EndsWith("forbidden: no entry"));
}

TEST(Server, ASmallUnreadBodyIsNotTakenForTheNextRequest) {
  const LoopbackServer server(refuse);
  RawSocket client(server);
  client.send("PUT / HTTP/1.1\r\nContent-Length: 5\r\n\r\n");
  EXPECT_THAT(client.read_until("no entry"), Not(HasSubstr("close")));
  client.send(cat("? ? ?", kLastGet));
  EXPECT_THAT(client.read_to_end(), StartsWith("HTTP/1.1 403"));
}

TEST(Server, BadFramingIsARenderedErrorAndEndsTheConnection) {
  for (const std::string_view request : {
           "\x16\x03\x01 not HTTP\r\n\r\n",
           "GET / HTTP/3.0\r\n\r\n",
           "GET /%zz HTTP/1.1\r\nConnection: close\r\n\r\n",
           "GET / HTTP/1.1\r\nName : value\r\n\r\n",
           "PUT / HTTP/1.1\r\nContent-Length: -1\r\n\r\n",
           "PUT / HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
           "PUT / HTTP/1.1\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
           "PUT / HTTP/1.1\r\nTransfer-Encoding: gzip\r\n\r\nGET / HTTP/1.1\r\n\r\n",
           "PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nxyz\r\n",
       }) {
    EXPECT_THAT(ask(echo, request), AllOf(StartsWith("HTTP/1.1 400"),
                                          HasSubstr("invalid_request: "), Not(HasSubstr("200 OK"))))
        << request;
  }
}

TEST(Server, TakesALongTargetButNotAnEndlessHead) {
  const std::string name(16 * kKiB, 'n');
  EXPECT_THAT(ask(echo, cat("GET /", name, " HTTP/1.0\r\n\r\n")), HasSubstr(name));
  EXPECT_THAT(ask(echo, cat("GET /", std::string(kMiB, 'n'))), StartsWith("HTTP/1.1 413"));
}

TEST(Server, StreamsInChunksAndCutsAnUnfinishedAnswer) {
  EXPECT_THAT(ask(stream, kLastGet),
              EndsWith("\r\n\r\n3\r\none\r\n10\r\nsixteen letters.\r\n0\r\n\r\n"));
  EXPECT_THAT(ask(stream, "GET /fail HTTP/1.1\r\n\r\n"), EndsWith("sixteen letters.\r\n"));
}

TEST(Server, StreamsToAnOldClientWithoutChunksAndCutsItWithAReset) {
  EXPECT_THAT(ask(stream, "GET / HTTP/1.0\r\n\r\n"), EndsWith("close\r\n\r\nonesixteen letters."));

  const LoopbackServer server(stream);
  RawSocket client(server);
  client.send("GET /fail HTTP/1.0\r\n\r\n");
  client.read_to_end();
  EXPECT_EQ(client.ending(), ECONNRESET);
}

TEST(Server, AnswersHeadWithoutABody) {
  EXPECT_THAT(ask(echo, "HEAD / HTTP/1.0\r\n\r\n"),
              AllOf(HasSubstr("Content-Length: 7\r\n"), EndsWith("\r\n\r\n")));
}

TEST(Server, AHandlerThatThrowsOrGivesNoAnswerIsAnInternalError) {
  const Handler faulty = [](Exchange& exchange) -> Task<Result<>> {
    if (exchange.method() == "GET") {
      throw std::runtime_error("oops");
    }
    co_return ok();
  };
  EXPECT_THAT(ask(faulty, kLastGet), AllOf(StartsWith("HTTP/1.1 500"), HasSubstr("oops")));
  EXPECT_THAT(ask(faulty, "PUT / HTTP/1.0\r\n\r\n"), StartsWith("HTTP/1.1 500"));
}

TEST(Server, RefusesToSendALineBreakInAHeader) {
  const Handler inject = [](Exchange& exchange) -> Task<Result<>> {
    Head head;
    head.headers.emplace_back("Name", "a\r\nInjected: b");
    co_return co_await exchange.respond(head, "");
  };
  EXPECT_THAT(ask(inject, kLastGet), AllOf(StartsWith("HTTP/1.1 500"), Not(HasSubstr("Injected"))));
}

TEST(Server, SeesThatAClientHasGone) {
  std::promise<bool> at_first;
  std::promise<void> noticed;
  const LoopbackServer server([&](Exchange& exchange) -> Task<Result<>> {
    at_first.set_value(exchange.client_gone());
    while (!exchange.client_gone()) {
      co_await sleep_for(1ms);
    }
    noticed.set_value();
    co_return ok();
  });
  {
    RawSocket client(server);
    client.send(kLastGet);
    EXPECT_FALSE(at_first.get_future().get());
  }
  EXPECT_EQ(noticed.get_future().wait_for(10s), std::future_status::ready);
}

TEST(Server, ListensOnLocalhostAndNamesAPortInUse) {
  const LoopbackServer server(echo, {}, "localhost:0");
  ASSERT_THAT(server.url(), StartsWith("http://127.0.0.1:"));
  const auto second = Server::listen(server.url().substr(std::strlen("http://")));
  ASSERT_FALSE(second);
  EXPECT_EQ(second.error().os_error, EADDRINUSE);
}

TEST(Server, ListensOnIpv6) {
  if (!Server::listen("[::1]:0")) {
    GTEST_SKIP() << "this machine has no IPv6 loopback";
  }
  const LoopbackServer server(echo, {}, "[::1]:0");
  RawSocket client(server);
  client.send(kLastGet);
  EXPECT_THAT(client.read_to_end(), EndsWith("GET <>"));
}

TEST(Address, TellsLoopbackFromOtherHosts) {
  const auto loopback = [](const char* host) { return is_loopback(resolve({host}).value()[0]); };
  EXPECT_TRUE(loopback("127.3.2.1"));
  EXPECT_TRUE(loopback("::1"));
  EXPECT_TRUE(loopback("::ffff:127.0.0.1"));
  EXPECT_FALSE(loopback("192.0.2.127"));
  EXPECT_FALSE(loopback("::ffff:192.0.2.1"));
  EXPECT_FALSE(loopback("2001:db8::7f00:1"));
}

TEST(Address, RefusesWhatIsNotHostAndPort) {
  for (const char* text : {"", "7420", ":7420", "host:", "host:65536", "::1:80", "[::1]"}) {
    EXPECT_FALSE(parse_host_port(text)) << text;
  }
}

}  // namespace
}  // namespace dsec::http
