#include "cli/excerpts.h"

#include <gmock/gmock.h>

#include "base/text.h"

namespace dsec::cli {
namespace {

using testing::HasSubstr;
using testing::Not;

std::string numbered_lines(int first, int last) {
  std::string text;
  for (int number = first; number <= last; ++number) {
    text += cat(number, '\n');
  }
  return text;
}

TEST(Excerpts, ACutBlockKeepsItsFirstAndLastLines) {
  EXPECT_EQ(format_block("out", numbered_lines(1, 20), Length::cut),
            "    out | 1\n    out | 2\n    out | 3\n    out | 4\n    out : 12 more lines\n"
            "    out | 17\n    out | 18\n    out | 19\n    out | 20\n");
  EXPECT_THAT(format_block("out", numbered_lines(1, 20), Length::full), HasSubstr("| 10\n"));
  EXPECT_EQ(format_block("out", "", Length::cut), "");
}

TEST(Excerpts, ACutSplitsNoCharacter) {
  const std::string start(159, 'a');
  EXPECT_EQ(format_phrase(start + "漢字", Length::cut), start + "...");
}

TEST(Excerpts, ControlsAndBytesThatAreNotTextAreSpeltOut) {
  EXPECT_EQ(format_phrase("\x1b[2J\té\n", Length::full), "\\x1b[2J\té\\x0a");
  EXPECT_EQ(format_phrase("a\xff\x9b", Length::full), "a\\xff\\x9b");
}

TEST(Excerpts, ADiffShowsEachChangeAfterItsContext) {
  EXPECT_EQ(format_diff("a\nb\n", "a\nb\n"), "");
  EXPECT_EQ(format_diff("1\n2\n3\nold\n5\n6\n", "1\n2\n3\nnew\n5\nadded\n6\n"),
            "    @ line 4\n      2\n      3\n    - old\n    + new\n"
            "    @ line 6\n      5\n    + added\n");
}

TEST(Excerpts, ADiffShowsAMissingNewline) {
  EXPECT_EQ(format_diff("a\n", "a"),
            "    @ line 1\n    - a\n    + a\n    \\ no newline at the end\n");
}

TEST(Excerpts, ADiffOfLongLinesShowsWhereTheyPart) {
  const std::string same(5000, 'x');
  const std::string diff = format_diff(same + "OLD" + same, same + "NEW" + same);
  EXPECT_THAT(diff, HasSubstr("xOLDx"));
  EXPECT_THAT(diff, HasSubstr("xNEWx"));
  EXPECT_LT(diff.size(), 500U);
}

TEST(Excerpts, ADiffOfUnrelatedTextsIsShort) {
  const std::string diff = format_diff(numbered_lines(1, 10'000), numbered_lines(20'001, 30'000));
  EXPECT_THAT(diff, HasSubstr("- ... 9994 more\n"));
  EXPECT_THAT(diff, Not(HasSubstr("- 7\n")));
}

}  // namespace
}  // namespace dsec::cli
