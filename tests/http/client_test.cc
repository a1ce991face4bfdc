#include "http/client.h"

#include <sys/eventfd.h>

#include <future>

#include "base/crypto.h"
#include "loopback.h"

namespace dsec::http {
namespace {

using testing::HasSubstr;

std::string body_of(Client& client, const Request& request) {
  client.send(request).value();
  return client.read_all(kMiB).value();
}

Result<> write_for_ever(const BodySink& sink) {
  const std::string piece(64 * kKiB, 'x');
  while (true) {
    DSEC_CHECK(sink(piece));
  }
}

TEST(Client, SendsItsTargetBelowTheUrlsPrefix) {
  const LoopbackServer server(echo);
  Client client = Client::for_url(server.url() + "/prefix/").value();
  EXPECT_EQ(body_of(client, {.method = "PUT", .target = {{"a/b"}, {{"k", "x&y"}}}, .body = "hi"}),
            "PUT [prefix] [a/b] {k=x&y} <hi>");
}

TEST(Client, KeepsItsConnection) {
  LoopbackServer server(echo);
  Client client = Client::for_url(server.url()).value();
  EXPECT_EQ(body_of(client, {}), "GET <>");
  server.stop_listening();
  EXPECT_EQ(body_of(client, {}), "GET <>");
}

TEST(Client, ConnectsAgainAfterTheServerHasClosed) {
  const LoopbackServer server(echo, {.connections = 1, .evict_idle = 50ms});
  Client client = Client::for_url(server.url()).value();
  Client rival = Client::for_url(server.url()).value();
  EXPECT_EQ(body_of(client, {}), "GET <>");
  EXPECT_EQ(body_of(rival, {}), "GET <>");
  EXPECT_EQ(body_of(client, {}), "GET <>");
}

TEST(Client, StreamsALargeBodyThatTheServerReadsInBoundedPieces) {
  size_t largest = 0;
  const LoopbackServer server([&](Exchange& exchange) -> Task<Result<>> {
    Sha256 hash;
    while (true) {
      DSEC_CO_TRY(piece, co_await exchange.read_some());
      if (piece.empty()) {
        break;
      }
      largest = std::max(largest, piece.size());
      hash.update(piece);
    }
    const Head head;
    const std::string digest = hash.finish();
    co_return co_await exchange.respond(head, digest);
  });
  Sha256 sent;
  const auto write_body = [&](const BodySink& sink) -> Result<> {
    for (size_t index = 0; index < 64; ++index) {
      const std::string piece(kMiB + index, static_cast<char>(index));
      sent.update(piece);
      DSEC_CHECK(sink(piece));
    }
    return ok();
  };
  Client client = Client::for_url(server.url()).value();
  const std::string digest = body_of(client, {.method = "PUT", .write_body = write_body});
  EXPECT_EQ(digest, sent.finish());
  EXPECT_GT(largest, 32 * kKiB);
  EXPECT_LE(largest, 256 * kKiB);
}

TEST(Client, StopsSendingWhenTheServerRefuses) {
  const LoopbackServer server(echo);
  Client client = Client::for_url(server.url()).value();
  EXPECT_EQ(client.send({.method = "PUT", .write_body = write_for_ever}).value().status, 413);
  EXPECT_EQ(body_of(client, {}), "GET <>");
}

TEST(Client, TheServerNeverSeesTheEndOfABodyWhoseWriterFailed) {
  std::promise<bool> whole;
  const LoopbackServer server([&](Exchange& exchange) -> Task<Result<>> {
    const auto body = co_await exchange.read_all(kMiB);
    whole.set_value(body.has_value());
    co_return ok();
  });
  const auto write_body = [](const BodySink& sink) -> Result<> {
    DSEC_CHECK(sink("part"));
    return fail(Code::internal, "bad disk");
  };
  Client client = Client::for_url(server.url()).value();
  EXPECT_FALSE(client.send({.method = "PUT", .write_body = write_body}));
  EXPECT_FALSE(whole.get_future().get());
}

TEST(Client, ACutAnswerIsAnError) {
  const LoopbackServer server([](Exchange& exchange) -> Task<Result<>> {
    const Head head;
    DSEC_CO_CHECK(co_await exchange.begin(head));
    co_return co_await exchange.write("part");
  });
  Client client = Client::for_url(server.url()).value();
  ASSERT_TRUE(client.send({}));
  const auto body = client.read_all(kMiB);
  ASSERT_FALSE(body);
  EXPECT_EQ(body.error().executed, Executed::unknown);
}

TEST(Client, AWaitEndsAtItsDeadlineOrOnAnInterrupt) {
  const LoopbackServer server([](Exchange&) -> Task<Result<>> {
    co_await sleep_for(1h);
    co_return ok();
  });
  const Fd interrupt(eventfd(0, EFD_CLOEXEC));
  Client client = Client::for_url(server.url(), interrupt.get()).value();
  EXPECT_EQ(client.send({.patience = 20ms}).error().os_error, ETIMEDOUT);
  eventfd_write(interrupt.get(), 1);
  EXPECT_EQ(client.send({}).error().os_error, ECANCELED);
}

TEST(Client, ARefusedConnectionExecutedNothing) {
  const std::string url = LoopbackServer(echo).url();
  const auto answer = Client::for_url(url).value().send({});
  ASSERT_FALSE(answer);
  EXPECT_EQ(answer.error().os_error, ECONNREFUSED);
  EXPECT_EQ(answer.error().executed, Executed::no);
}

TEST(Client, ExplainsAUrlThatItCannotUse) {
  EXPECT_THAT(Client::for_url("ftp://127.0.0.1").error().message, HasSubstr("is not a URL"));
  EXPECT_THAT(Client::for_url("127.0.0.1:7420").error().message, HasSubstr("http://"));
}

}  // namespace
}  // namespace dsec::http
