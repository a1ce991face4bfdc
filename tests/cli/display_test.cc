#include "cli/display.h"

#include <gtest/gtest.h>

namespace dsec::cli {
namespace {

TEST(Display, EscapesEveryKindOfControlCharacter) {
  EXPECT_EQ(printable("a\x1b[2J\r\n\x7f"), "a\\x1b[2J\\x0d\\x0a\\x7f");
  EXPECT_EQ(printable("\u009b2J \x9b"), "\\x9b2J \ufffd");
  EXPECT_EQ(printable("£ é 漢"), "£ é 漢");
}

TEST(Display, AlignsColumnsAsTheyArePrinted) {
  EXPECT_EQ(format_table({{"A", "B"}, {"éé", "1"}, {"\n", ""}}), "A     B\néé    1\n\\x0a\n");
}

TEST(Display, GivesSizesInTheLargestUnitThatFits) {
  EXPECT_EQ(format_size(1023), "1023 B");
  EXPECT_EQ(format_size(1536), "1.5 KiB");
  EXPECT_EQ(format_size(3 * kGiB), "3.0 GiB");
}

}  // namespace
}  // namespace dsec::cli
