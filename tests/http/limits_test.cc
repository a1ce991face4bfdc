#include <sys/resource.h>

#include <future>

#include "base/scope_exit.h"
#include "loopback.h"

namespace dsec::http {
namespace {

using testing::EndsWith;
using testing::StartsWith;

constexpr std::string_view kGet = "GET / HTTP/1.1\r\n\r\n";
constexpr std::string_view kHalfAPut = "PUT / HTTP/1.1\r\nContent-Length: 2\r\n\r\na";

bool is_served(RawSocket& client) {
  return client.send(kGet) && client.read_until("<>").ends_with("GET <>");
}

TEST(Limits, AnIdleConnectionIsClosedWithoutAnAnswer) {
  const LoopbackServer server(echo, {.keep_alive = 20ms});
  RawSocket client(server);
  EXPECT_EQ(client.read_to_end(), "");
  EXPECT_EQ(client.ending(), 0);
}

TEST(Limits, AnUnfinishedHeadOrBodyTimesOut) {
  const LoopbackServer server(echo, {.head = 20ms, .read = 20ms});
  for (const std::string_view request : {kGet.substr(0, 9), kHalfAPut}) {
    RawSocket client(server);
    client.send(request);
    EXPECT_THAT(client.read_to_end(), StartsWith("HTTP/1.1 408"));
  }
}

TEST(Limits, AWriteToAClientThatDoesNotReadTimesOut) {
  std::promise<Code> failure;
  const Handler flood = [&](Exchange& exchange) -> Task<Result<>> {
    const Head head;
    const std::string piece(kMiB, 'x');
    auto written = co_await exchange.begin(head);
    while (written) {
      written = co_await exchange.write(piece);
    }
    failure.set_value(written.error().code);
    co_return written;
  };
  const LoopbackServer server(flood, {.write = 20ms});
  RawSocket client(server);
  client.send(kGet);
  EXPECT_EQ(failure.get_future().get(), Code::request_timeout);
}

TEST(Limits, AtTheBoundTheLongestIdleConnectionGivesWay) {
  const LoopbackServer server(echo, {.connections = 2, .evict_idle = 0s});
  RawSocket recent(server);
  RawSocket stale(server);
  ASSERT_TRUE(is_served(stale));
  ASSERT_TRUE(is_served(recent));

  RawSocket newcomer(server);
  EXPECT_TRUE(is_served(newcomer));
  EXPECT_TRUE(is_served(recent));
  stale.read_to_end();
  EXPECT_EQ(stale.ending(), 0);
}

TEST(Limits, AtTheBoundAStalledUploadGivesWay) {
  const LoopbackServer server(echo, {.connections = 1, .evict_idle = 1h, .evict_stalled = 20ms});
  RawSocket stalled(server);
  stalled.send(kHalfAPut);
  RawSocket newcomer(server);
  EXPECT_TRUE(is_served(newcomer));
}

TEST(Limits, ARequestBeingHandledIsNeverEvicted) {
  std::promise<void> started;
  const Handler slow = [&](Exchange& exchange) -> Task<Result<>> {
    if (!exchange.segments().empty()) {
      started.set_value();
      co_await sleep_for(100ms);
    }
    co_return co_await echo(exchange);
  };
  const LoopbackServer server(slow, {.connections = 1, .evict_idle = 0s, .evict_stalled = 0s});
  RawSocket busy(server);
  busy.send("GET /slow HTTP/1.1\r\n\r\n");
  started.get_future().wait();

  RawSocket newcomer(server);
  EXPECT_TRUE(is_served(newcomer));
  EXPECT_THAT(busy.read_until("<>"), EndsWith("GET [slow] <>"));
}

TEST(Limits, OutOfDescriptorsAnIdleConnectionGivesWay) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "the sanitizers need spare descriptors for their own checks";
#endif
  const LoopbackServer server(echo, {.connections = 100, .evict_idle = 0s});
  RawSocket idle(server);
  ASSERT_TRUE(is_served(idle));

  // Leaves this process one descriptor, which the newcomer's own end takes.
  rlimit usual{};
  getrlimit(RLIMIT_NOFILE, &usual);
  const ScopeExit restore([&] { setrlimit(RLIMIT_NOFILE, &usual); });
  const rlimit tight{static_cast<rlim_t>(Fd(dup(0)).get()) + 1, usual.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &tight), 0);

  RawSocket newcomer(server);
  idle.read_to_end();
  EXPECT_EQ(idle.ending(), 0);
  setrlimit(RLIMIT_NOFILE, &usual);
  EXPECT_TRUE(is_served(newcomer));
}

}  // namespace
}  // namespace dsec::http
