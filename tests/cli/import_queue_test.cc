#include "cli/import_queue.h"

#include <gtest/gtest.h>

namespace dsec::cli {
namespace {

constexpr Deadline kStart = Deadline() + 1h;

Error limited() { return {Code::store_unavailable, "import: the registry is limiting requests"}; }
Error outage() { return {Code::store_unavailable, "the download failed"}; }

// One entry for each letter, at the registry of that name.
ImportQueue queue_of(std::string_view registries, Duration rate_limit_wait = 8h) {
  std::vector<ListEntry> entries;
  for (const char registry : registries) {
    entries.push_back({cat("docker://", registry, ".example/image"), cat(entries.size())});
  }
  return {entries, rate_limit_wait};
}

TEST(ImportQueue, ALimitPausesItsOwnRegistryAndOneAttemptFindsItsEnd) {
  ImportQueue queue = queue_of("aaab");
  EXPECT_EQ(queue.fail(queue.take(kStart).value(), limited(), kStart).pause, 1s);
  EXPECT_EQ(queue.take(kStart).value().index, 3U);
  EXPECT_FALSE(queue.take(kStart + 999ms));

  const auto probe = queue.take(kStart + 1s).value();
  EXPECT_FALSE(queue.take(kStart + 1s));
  queue.succeed(probe);
  EXPECT_EQ(queue.take(kStart + 1s).value().index, 2U);
  EXPECT_EQ(queue.take(kStart + 1s).value().index, 0U);
}

TEST(ImportQueue, AttemptsFromBeforeAPauseNeitherLengthenNorEndIt) {
  ImportQueue queue = queue_of("aaaa");
  const auto first = queue.take(kStart).value();
  const auto refused_too = queue.take(kStart).value();
  const auto slow_success = queue.take(kStart).value();
  queue.fail(first, limited(), kStart);
  EXPECT_FALSE(queue.fail(refused_too, limited(), kStart).pause);
  queue.succeed(slow_success);
  EXPECT_EQ(queue.fail(queue.take(kStart + 1s).value(), limited(), kStart + 1s).pause, 2s);
}

TEST(ImportQueue, WaitsHoursWithFewRequestsAndThenFailsTheWholeRegistry) {
  ImportQueue queue = queue_of(std::string(50'000, 'a'));
  Deadline now = kStart;
  unsigned requests = 0;
  while (!queue.finished()) {
    const auto verdict = queue.fail(queue.take(now).value(), limited(), now);
    EXPECT_LE(verdict.pause.value_or(0s), ImportQueue::kLongestPause);
    now += verdict.pause.value_or(0s);
    ++requests;
  }
  EXPECT_EQ(now, kStart + 8h);
  EXPECT_LT(requests, 64U);
  EXPECT_EQ(queue.failures().size(), 50'000U);
}

TEST(ImportQueue, ASuccessRenewsTheWait) {
  ImportQueue queue = queue_of("aa", 10s);
  queue.fail(queue.take(kStart).value(), limited(), kStart);
  queue.succeed(queue.take(kStart + 9s).value());
  EXPECT_EQ(queue.fail(queue.take(kStart + 9s).value(), limited(), kStart + 1h).pause, 1s);
}

TEST(ImportQueue, GivingUpOnARegistryTakesItsRetriesToo) {
  ImportQueue queue = queue_of("aaa", 0s);
  const auto delayed = queue.take(kStart).value();
  const auto refused = queue.take(kStart).value();
  const auto late = queue.take(kStart).value();
  queue.fail(delayed, outage(), kStart);
  EXPECT_EQ(queue.fail(refused, limited(), kStart).others_failed, 1U);
  EXPECT_TRUE(queue.fail(late, limited(), kStart).is_final);
  EXPECT_TRUE(queue.finished());
}

TEST(ImportQueue, OnlyARetryableErrorGetsMoreTries) {
  ImportQueue queue = queue_of("aa");
  EXPECT_TRUE(queue.fail(*queue.take(kStart), {Code::image_not_found, "absent"}, kStart).is_final);
  unsigned tries = 0;
  for (Deadline now = kStart; !queue.finished(); now += 1min) {
    queue.fail(queue.take(now).value(), outage(), now);
    EXPECT_FALSE(queue.take(now));
    ++tries;
  }
  EXPECT_EQ(tries, ImportQueue::kMostTries);
  EXPECT_EQ(queue.failures().at(1), "the download failed");
}

}  // namespace
}  // namespace dsec::cli
