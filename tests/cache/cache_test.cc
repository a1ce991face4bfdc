// The cache's decisions, and the parsers of what a store gives it.
#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "base/crypto.h"
#include "cache/prefetch_list.h"
#include "cache/streams.h"
#include "cache/trouble_log.h"

namespace dsec::cache {
namespace {

using testing::ElementsAre;
using Chunks = std::vector<uint64_t>;

Deadline at(int64_t millis) { return Deadline(1h + std::chrono::milliseconds(millis)); }

class Troubles : public testing::Test {
 protected:
  Trouble ask(const std::string& reader, int64_t since, int64_t now,
              std::optional<int64_t> unasked = std::nullopt) {
    return log_.answer({{1}, reader, ticks(at(since)), unasked ? ticks(at(*unasked)) : 0}, at(now));
  }
  TroubleLog::WaitPlace wait(LayerId layer, int64_t began, const std::string& sandbox = "a") {
    return log_.begin_wait(layer, {7, sandbox}, at(began));
  }
  void fail(LayerId layer, const std::string& sandbox, int64_t time) {
    log_.note_failure(layer, {7, sandbox}, "why", at(time));
  }

  Pulse pulse_{};
  bool alive_ = true;
  TroubleLog log_{pulse_, [this](uint32_t) { return alive_; }};
};

TEST_F(Troubles, AFailedReadIsItsOwnSandboxsAlone) {
  fail(1, "a", 100);
  EXPECT_EQ(pulse_.last_failure, ticks(at(100)));
  EXPECT_EQ(ask("b", 0, 200, 0).failure, "");
  EXPECT_EQ(ask("a", 0, 200, 0).failure, "why");
  EXPECT_EQ(ask("a", 50, 300, 50).failure, "why");
  EXPECT_EQ(ask("a", 200, 300, 0).failure, "");
}

TEST_F(Troubles, AFailureBetweenCommandsIsToldToOneCommand) {
  fail(1, "a", 100);
  EXPECT_EQ(ask("a", 0, 150).failure, "why");
  EXPECT_EQ(ask("a", 200, 300).failure, "");
  EXPECT_EQ(ask("a", 200, 300, 0).failure, "why");
  EXPECT_EQ(ask("a", 300, 400, 0).failure, "");
}

TEST_F(Troubles, AnUnknownReadersFailureIsThatOfAllWhoHaveTheLayer) {
  fail(2, "", 100);
  EXPECT_EQ(ask("a", 0, 200).failure, "");
  fail(1, "", 100);
  EXPECT_EQ(ask("a", 150, 200, 50).failure, "why");
  EXPECT_EQ(ask("a", 150, 200, 101).failure, "");
}

TEST_F(Troubles, LatenessCountsOnceAndOnlyWhereItOverlaps) {
  const auto slow = wait(1, 0);
  log_.end_wait(wait(1, 100, "b"), at(400));
  log_.end_wait(slow, at(1000));
  log_.end_wait(wait(2, 1000), at(2000));
  EXPECT_EQ(pulse_.last_wait, ticks(at(2000)));
  EXPECT_EQ(ask("c", 0, 5000).late_ns, 900ms / 1ns);
  EXPECT_EQ(ask("c", 900, 5000).longest_late_ns, 100ms / 1ns);
  EXPECT_EQ(ask("c", 1000, 5000).late_ns, 0);
  EXPECT_EQ(ask("b", 0, 5000).waited_ns, 300ms / 1ns);

  wait(1, 3000);
  EXPECT_EQ(pulse_.last_wait, Pulse::kNow);
  EXPECT_EQ(ask("c", 2500, 6000).longest_late_ns, 2900ms / 1ns);
}

TEST_F(Troubles, AQueueOnABusyLinkIsNotLateButAStuckOrFailingFetchIs) {
  const auto queued = wait(1, 0);
  const auto stuck = wait(1, 0);
  const auto failing = wait(1, 0);
  log_.note_fetch(stuck, false, at(0));
  log_.note_fetch(failing, true, at(0));
  log_.note_received(1'000'000'000, at(9900));
  EXPECT_EQ(log_.review(queued, at(10'000)), 0s);
  EXPECT_EQ(log_.review(stuck, at(10'000)), 7s);
  EXPECT_EQ(log_.review(failing, at(10'000)), 9900ms);
  EXPECT_EQ(log_.review(queued, at(20'000)), 7100ms);
}

TEST_F(Troubles, AProcessThatEndsWhileItsReadIsLateIsAFailure) {
  log_.review(wait(1, 0), at(200));
  const auto unneeded = wait(1, 0, "b");
  EXPECT_EQ(ask("a", 0, 300).failure, "");
  alive_ = false;
  log_.review(unneeded, at(300));
  EXPECT_NE(ask("a", 0, 400).failure, "");
  EXPECT_EQ(ask("b", 0, 400).failure, "");
}

TEST(Readers, AreToldByTheirCgroup) {
  EXPECT_EQ(sandbox_in("3:cpu:/x/sandboxes/no\n0::/dsec-1/sandboxes/ab12/7\n"), "ab12");
  EXPECT_EQ(sandbox_in("0::/dsec-1/sandboxes/agents\n"), "");
  EXPECT_EQ(sandbox_in("0::/\n"), "");
}

TEST(Streams, ScatteredAndShortReadsFetchNothingAhead) {
  Streams streams;
  for (uint64_t file = 0; file < 100; ++file) {
    for (uint64_t chunk = file * 1000; chunk < file * 1000 + 48; chunk += 8) {
      EXPECT_EQ(streams.follow({chunk, chunk + 8}, 1'000'000).size(), 0);
    }
  }
}

TEST(Streams, InterleavedStreamsAreEachLedByAtMostHalfTheirLength) {
  Streams streams;
  std::array<uint64_t, 2> fetched_until{};
  for (uint64_t read = 8; read <= 4000; read += 8) {
    for (const uint64_t stream : {0, 1}) {
      const uint64_t end = stream * 100'000 + read;
      if (const auto ahead = streams.follow({end - 8, end}, 104'100); ahead.size() > 0) {
        EXPECT_GE(ahead.first, fetched_until[stream]);
        EXPECT_LE(ahead.end, end + read / 2);
        fetched_until[stream] = ahead.end;
      }
    }
  }
  EXPECT_GT(fetched_until[0], 4400);
  EXPECT_EQ(fetched_until[1], 104'100);
}

TEST(PrefetchLists, ForgetWhatTwoColdStartsInARowLeaveUnread) {
  PrefetchList list = learn({}, Chunks{7, 3}, true);
  EXPECT_EQ(learn(list, Chunks{3}, false), (PrefetchList{{3, 3}, {7, 2}}));
  list = learn(list, Chunks{3}, true);
  EXPECT_EQ(list, (PrefetchList{{3, 3}, {7, 1}}));
  EXPECT_EQ(learn(list, Chunks{9}, true), (PrefetchList{{9, 2}, {3, 2}}));
}

TEST(PrefetchLists, AreFetchedAsRunsInTheOrderOfFirstUse) {
  EXPECT_THAT(plan_prefetch(learn({}, Chunks{50, 2, 51, 1, 9, 49}, true)),
              ElementsAre(cache::Run{49, 52}, cache::Run{1, 3}, cache::Run{9, 10}));
}

RC_GTEST_PROP(PrefetchLists, SurviveEncodingAndNoDamageLeadsOutsideTheLayer,
              (const std::set<uint16_t>& chunks, const std::string& noise)) {
  const PrefetchList list = learn({}, Chunks(chunks.begin(), chunks.end()), true);
  std::string bytes = encode_prefetch_list(list);
  RC_ASSERT(decode_prefetch_list(bytes, 65536) == list);
  bytes.insert(*rc::gen::inRange<size_t>(0, bytes.size() + 1), noise);
  for (const Hint& hint : decode_prefetch_list(bytes, 1000)) {
    RC_ASSERT(hint.chunk < 1000);
  }
}

RC_GTEST_PROP(Indexes, VouchForEachChunkAndNoDamageGetsPast, (const std::string& seed)) {
  std::string layer;
  for (const auto size = *rc::gen::inRange<size_t>(1, 4 * kChunkBytes); layer.size() < size;) {
    layer += cat(layer.size(), seed);
  }
  const uint64_t last = image::chunks_in(layer.size()) - 1;
  image::IndexBuilder builder(layer.size(), {static_cast<uint32_t>(last)});
  builder.add(layer);
  std::string bytes = builder.finish();
  Layer name{"", layer.size(), "sha256:" + sha256_hex(bytes)};
  const auto index = image::LayerIndex::check(bytes, name);
  RC_ASSERT(index && index->carried(last) == layer.substr(last * kChunkBytes));
  RC_ASSERT(index->matches(0, layer.substr(0, kChunkBytes)));
  RC_ASSERT(!index->matches(0, "x" + layer.substr(1, kChunkBytes - 1)));
  RC_ASSERT(image::compress_index(bytes).and_then([&](const std::string& stored) {
    return image::decompress_index(stored, name);
  }) == bytes);

  // Even with a digest to match, a cut one must not be read beyond its end.
  bytes.resize(*rc::gen::inRange<size_t>(0, bytes.size()));
  RC_ASSERT(!image::LayerIndex::check(bytes, name));
  name.index_digest = "sha256:" + sha256_hex(bytes);
  if (const auto cut = image::LayerIndex::check(bytes, name)) {
    RC_ASSERT(!cut->matches(last, cut->carried(last)));
  }
}

}  // namespace
}  // namespace dsec::cache
