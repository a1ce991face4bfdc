#include "node/hosted/disturbance.h"

#include <gtest/gtest.h>

namespace dsec {
namespace {

TEST(Disturbance, LastsUntilRequestsHaveWorkedForAMinute) {
  const Deadline start = Clock::now();
  Disturbance disturbance;
  disturbance.note_success(start);
  disturbance.note("a restart");
  disturbance.note_success(start + 10min);
  disturbance.note_success(start + 10min + 59s);
  EXPECT_EQ(disturbance.cause(), "a restart");
  disturbance.note_success(start + 11min);
  EXPECT_EQ(disturbance.cause(), "");
}

TEST(Disturbance, ShortPausesDoNotAddUp) {
  Disturbance disturbance;
  disturbance.note_pauses(900ms);
  disturbance.note_pauses(1800ms);
  EXPECT_EQ(disturbance.cause(), "");
  disturbance.note_pauses(3s);
  EXPECT_NE(disturbance.cause(), "");
}

}  // namespace
}  // namespace dsec
