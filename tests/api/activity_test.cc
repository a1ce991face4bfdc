#include "api/monitor/activity.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>

namespace dsec::api::monitor {
namespace {

RC_GTEST_PROP(Latencies, APercentileIsWithinTwoPercent, ()) {
  auto micros = *rc::gen::nonEmpty(
      rc::gen::container<std::vector<int64_t>>(rc::gen::inRange<int64_t>(1, 100'000'000'000)));
  const unsigned percent = *rc::gen::inRange(1U, 101U);
  Latencies latencies;
  for (const int64_t one : micros) {
    latencies.add(one * 1us);
  }
  std::ranges::sort(micros);
  const int64_t exact = micros[(micros.size() * percent + 99) / 100 - 1] * 1000;
  RC_ASSERT(std::abs(*latencies.percentile(percent) / 1ns - exact) <= exact / 49);
}

TEST(Activity, KeepsTheLatestSamplesAndCountsEachIntervalAnew) {
  Activity ring;
  for (int64_t at = 0; std::cmp_less(at, kMostSamples + 5); ++at) {
    if (at == 5) {
      ring.note(Work::command, Duration::zero());
      ring.note(Work::command, Duration::max());
      ring.note_platform_fault();
    }
    ring.end_interval({.at = at});
  }
  ASSERT_EQ(ring.samples().size(), kMostSamples);
  const Sample& oldest = ring.samples()[0];
  EXPECT_EQ(oldest.levels.at, 5);
  EXPECT_EQ(oldest.commands.count, 2);
  EXPECT_EQ(oldest.platform_faults, 1);
  EXPECT_FALSE(oldest.creates.p50);
  EXPECT_FALSE(ring.samples()[1].commands.p99);
  EXPECT_EQ(ring.samples()[1].platform_faults, 0);
}

}  // namespace
}  // namespace dsec::api::monitor
