#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "agent/runtime/capture.h"
#include "agent/runtime/child.h"
#include "agent/runtime/meminfo.h"
#include "agent/runtime/output_log.h"
#include "os/counters.h"

namespace dsec::agent {
namespace {

RC_GTEST_PROP(Capture, KeepsTheHeadAndTheTailHoweverTheyArrive, ()) {
  const auto letters = rc::gen::container<std::string>(rc::gen::inRange('a', 'z'));
  const auto writes = *rc::gen::container<std::vector<std::string>>(letters);
  const auto limit = *rc::gen::inRange<size_t>(0, 400);
  Capture capture(limit);
  std::string all;
  for (const std::string& bytes : writes) {
    capture.add(bytes);
    all += bytes;
  }
  const bool cut = all.size() > limit;
  RC_ASSERT(capture.truncated() == cut);
  RC_ASSERT(capture.take() ==
            (cut ? all.substr(0, limit - limit / 2) + all.substr(all.size() - limit / 2) : all));
}

TEST(Capture, ACutThroughACharacterLeavesText) {
  Capture capture(8);
  capture.add("日本語日本語");
  EXPECT_EQ(capture.take(), "日語");
}

TEST(OutputLog, AReaderResumesInsideAPiece) {
  OutputLog log;
  log.add(false, "abc");
  log.add(true, "de");
  EXPECT_EQ(log.piece_at(1)->bytes, "bc");
  EXPECT_TRUE(log.piece_at(3)->is_stderr);
  EXPECT_FALSE(log.piece_at(5));
}

TEST(OutputLog, DropsOnlyWhatNoReaderStillWants) {
  OutputLog log;
  for (int count = 0; count < 32; ++count) {
    log.add(false, std::string(64 * kKiB, 'x'));
  }
  EXPECT_FALSE(log.make_room(0));
  EXPECT_EQ(log.piece_at(0)->offset, 0);
  EXPECT_TRUE(log.make_room(UINT64_MAX));
  EXPECT_EQ(log.piece_at(0)->offset, kMiB);
}

TEST(Ending, IsOutOfMemoryOnlyIfTheCommandItselfWasKilled) {
  using protocol::Outcome;
  EXPECT_EQ(blame_memory({Outcome::signaled, 137}, 1).outcome, Outcome::out_of_memory);
  EXPECT_EQ(blame_memory({Outcome::exited, 137}, 1).outcome, Outcome::out_of_memory);
  EXPECT_EQ(blame_memory({Outcome::signaled, 137}, 0).outcome, Outcome::signaled);
  EXPECT_EQ(blame_memory({Outcome::exited, 1}, 1).outcome, Outcome::exited);
  EXPECT_EQ(blame_memory(kTimedOut, 1).outcome, Outcome::timed_out);
}

TEST(Meminfo, ReadsBothCgroupVersionsAndKeepsItsLength) {
  const std::string v1 =
      render_meminfo(100 * kMiB, "cache 20971520\nrss 10485760\nshmem 1048576\n");
  const std::string v2 =
      render_meminfo(100 * kMiB, "anon 10485760\nfile 20971520\nshmem 1048576\n");
  EXPECT_EQ(v1, v2);
  EXPECT_EQ(counter_in(v1, "MemFree:"), 70 * 1024);
  EXPECT_EQ(counter_in(v1, "MemAvailable:"), 89 * 1024);
  EXPECT_EQ(v1.size(), render_meminfo(100 * kMiB, "").size());
}

}  // namespace
}  // namespace dsec::agent
