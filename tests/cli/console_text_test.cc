#include "cli/console_text.h"

#include <gtest/gtest.h>

namespace dsec::cli {
namespace {

TEST(ConsoleFilter, KeepsLinesAndLeavesOutColours) {
  EXPECT_EQ(ConsoleFilter().pass("[\x1b[0;32m OK \x1b[0m]\té\r\n"), "[ OK ]\té\n");
}

TEST(ConsoleFilter, FollowsASequenceAcrossPieces) {
  ConsoleFilter filter;
  EXPECT_EQ(filter.pass("a\x1b"), "a");
  EXPECT_EQ(filter.pass("[?20"), "");
  EXPECT_EQ(filter.pass("04hb"), "b");
}

TEST(ConsoleFilter, EscapesWhatItDoesNotLeaveOut) {
  EXPECT_EQ(ConsoleFilter().pass("\x1b]0;title\a\x1b[1\n"), "\\x1b]0;title\\x07\n");
}

}  // namespace
}  // namespace dsec::cli
