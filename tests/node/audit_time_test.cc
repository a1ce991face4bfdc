#include <gtest/gtest.h>

#include "node/audit/watch.h"

namespace dsec {
namespace {

TEST(AuditTime, AStepThatRunsGoesBeforeALaterOneThatHasEnded) {
  const std::deque<Act> acts{{1, "long", 100, 900}, {2, "short", 200, 300}};
  EXPECT_EQ(act_at(acts, 99), nullptr);
  EXPECT_EQ(act_at(acts, 250)->step, "short");
  EXPECT_EQ(act_at(acts, 500)->step, "long");
  EXPECT_EQ(act_at(acts, 1000)->step, "short");
}

TEST(AuditTime, AFilesTimeCountsOnlyWithinTheSpanOfItsLook) {
  const Span span{.last_look_us = 1'000'000, .first_step_us = 5'000'000, .end_us = 6'000'000};
  constexpr int64_t kNow = 6'000'100;
  EXPECT_EQ(moment_in(span, 3'000'000, kNow), 3'000'000);  // A background process.
  EXPECT_EQ(moment_in(span, 4'997'000, kNow), 5'000'000);  // The clock of files lags.
  EXPECT_EQ(moment_in(span, 1, kNow), 6'000'000);          // It was moved into place.
  EXPECT_EQ(moment_in(span, 9'000'000, kNow), 6'000'000);  // A guest's clock.
}

TEST(AuditTime, ASlowClockInAGuestBlamesNoStepThatWasLookedAtBefore) {
  const Span span{.last_look_us = 1'000'000,
                  .first_step_us = 5'000'000,
                  .end_us = 6'000'000,
                  .is_of_guest = true};
  EXPECT_EQ(moment_in(span, 1'500'000, 7'000'000), 1'500'000);  // Too early for any lag.
  EXPECT_EQ(moment_in(span, 3'000'000, 7'000'000), 5'000'000);
  EXPECT_EQ(moment_in(span, 5'500'000, 7'000'000), 5'500'000);
}

TEST(AuditTime, LooksAreFreeAtFirstAndThenTakeATwentieth) {
  const Deadline now = Deadline() + 1h;
  LookAllowance allowance;
  allowance.spend(500ms, now);
  EXPECT_LE(allowance.next_look(), now);
  allowance.spend(50ms, now);
  EXPECT_EQ(allowance.next_look(), now + 1s);
}

}  // namespace
}  // namespace dsec
