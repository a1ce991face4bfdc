#include <gmock/gmock.h>

#include "node/load/pressure.h"
#include "node/load/tallies.h"

namespace dsec {
namespace {

// What a sandbox with two CPUs does in each tenth of a second.
struct Tenth {
  unsigned runnable = 1;
  Duration cpu{};
  Duration cpu_wait{};
  Duration throttled{};
  Duration memory_wait{};
  uint64_t limit_hits = 0;
  double cores = 2;
  bool blames_node = false;
  bool has_pressure = true;
};

int64_t stalled_ms_in_a_second(const Tenth& tenth, Duration outside_wait = {}) {
  const auto reading = [&](int count) {
    return Reading{
        .at = Deadline() + count * 100ms,
        .cpu = count * tenth.cpu,
        .cpu_wait = tenth.has_pressure ? std::optional(count * tenth.cpu_wait) : std::nullopt,
        .throttled = count * tenth.throttled,
        .memory_wait = count * tenth.memory_wait,
        .limit_hits = count * tenth.limit_hits,
        .cpus = 2,
        .runnable = tenth.runnable};
  };
  StallTally tally;
  for (int count = 0; count < 10; ++count) {
    tally.add(reading(count), reading(count + 1), tenth.cores, tenth.blames_node);
  }
  return (tally.stalled(1s, outside_wait) + 500us) / 1ms;
}

TEST(StallTally, CountsAllThatNeighboursTakeThoughTheKernelReportsHalf) {
  EXPECT_EQ(stalled_ms_in_a_second({.cpu = 10ms, .cpu_wait = 90ms}), 900);
  EXPECT_EQ(stalled_ms_in_a_second({.cpu = 10ms, .cpu_wait = 45ms}), 900);
  EXPECT_EQ(stalled_ms_in_a_second({.runnable = 8, .cpu = 20ms, .cpu_wait = 90ms}), 900);
  EXPECT_EQ(stalled_ms_in_a_second({.cpu = 10ms, .has_pressure = false}), 900);
}

TEST(StallTally, CountsNothingThatASandboxDoesToItself) {
  EXPECT_EQ(stalled_ms_in_a_second({.runnable = 8, .cpu = 200ms}), 0);
  // All of its threads on one of its CPUs.
  EXPECT_EQ(stalled_ms_in_a_second({.runnable = 8, .cpu = 100ms}), 0);
  EXPECT_EQ(stalled_ms_in_a_second({.runnable = 8, .cpu = 100ms, .has_pressure = false}), 0);
  EXPECT_EQ(
      stalled_ms_in_a_second({.cpu = 10ms, .cpu_wait = 90ms, .throttled = 90ms, .cores = 0.1}), 0);
  EXPECT_EQ(stalled_ms_in_a_second({.cpu = 50ms, .cpu_wait = 50ms, .cores = 0.5}), 0);
  EXPECT_EQ(stalled_ms_in_a_second({.runnable = 0, .memory_wait = 90ms}), 0);
  EXPECT_EQ(stalled_ms_in_a_second(
                {.runnable = 0, .memory_wait = 90ms, .limit_hits = 1, .blames_node = true}),
            0);
}

TEST(StallTally, CountsWaitsForMemoryAndTheStoreOnlyWhileNothingRan) {
  EXPECT_EQ(
      stalled_ms_in_a_second({.runnable = 0, .memory_wait = 50ms, .blames_node = true}, 200ms),
      700);
  EXPECT_EQ(stalled_ms_in_a_second({.cpu = 100ms}, 1s), 0);
}

TEST(Appetite, LapsesWhenACommandSleepsOrSettlesAndRevivesWhenItGrows) {
  Appetite appetite(100 * kMiB, kGiB);
  Reading last;
  const auto pending_after = [&](Duration time, uint64_t held_mib, unsigned runnable) {
    const Reading now{.at = last.at + time, .held_bytes = held_mib * kMiB, .runnable = runnable};
    appetite.add(last, now, now.at - Deadline());
    last = now;
    return appetite.pending_bytes() / kMiB;
  };
  EXPECT_EQ(pending_after(100ms, 30, 1), 70U);
  EXPECT_EQ(pending_after(100ms, 30, 0), 0U);
  EXPECT_EQ(pending_after(100ms, 30, 1), 70U);
  EXPECT_EQ(pending_after(1s, 30, 1), 0U);
  EXPECT_EQ(pending_after(1s, 400, 1), 200U);
  EXPECT_EQ(pending_after(1s, 1000, 1), 24U);
}

TEST(Pressure, RisesInOrderAsMemoryGoes) {
  std::string seen;
  for (const uint64_t free_mib : {5000, 4000, 3000, 2000, 1000, 200}) {
    seen += cat(name_of(pressure_of({32 * kGiB, free_mib * kMiB})), ' ');
  }
  EXPECT_EQ(seen, "none reclaiming closed paging holding critical ");
  EXPECT_EQ(pressure_of({32 * kGiB, 5 * kGiB, 0.5}), Pressure::closed);
  EXPECT_EQ(pressure_of({32 * kGiB, 20 * kGiB, 0.5}), Pressure::none);
}

TEST(Pressure, ACommandWaitsOnlyIfWaitingCanHelp) {
  EXPECT_TRUE(has_room_for(kGiB, Qos::latency, {32 * kGiB, 6 * kGiB}, {4 * kGiB}));
  EXPECT_FALSE(has_room_for(kGiB, Qos::batch, {32 * kGiB, 6 * kGiB}, {4 * kGiB}));
  EXPECT_FALSE(has_room_for(kGiB, Qos::latency, {32 * kGiB, kGiB}, {0, 8 * kGiB}));
  EXPECT_TRUE(has_room_for(kGiB, Qos::latency, {32 * kGiB, kMiB}, {}));
}

}  // namespace
}  // namespace dsec
