#include "base/text.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "base/crypto.h"

namespace dsec {
namespace {

TEST(Utf8, RefusesOverlongFormsSurrogatesAndValuesPastTheLast) {
  for (const char* bad :
       {"\xc0\x80", "\xe0\x9f\xbf", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xe6\x97"}) {
    EXPECT_FALSE(is_utf8(bad)) << to_hex(bad);
  }
  for (const char* good : {"", "a", "\xe6\x97\xa5", "\xed\x9f\xbf", "\xf4\x8f\xbf\xbf"}) {
    EXPECT_TRUE(is_utf8(good)) << to_hex(good);
  }
}

TEST(Utf8, ReplacesEachBrokenSequenceOnce) {
  EXPECT_EQ(to_utf8("x\xe6\x97y\xff\xffz"), "x\uFFFDy\uFFFD\uFFFDz");
}

RC_GTEST_PROP(Utf8, RepairGivesTextAndLeavesTextAlone, (const std::string& bytes)) {
  const std::string text = to_utf8(bytes);
  RC_ASSERT(is_utf8(text));
  RC_ASSERT(is_utf8(bytes) == (text == bytes));
}

TEST(Quote, EscapesControlCharactersAndCutsLongText) {
  EXPECT_EQ(quote("a\n\x1b"), "\"a\\x0a\\x1b\"");
  EXPECT_EQ(quote(std::string(500, 'x')), "\"" + std::string(200, 'x') + "...\"");
}

TEST(ParseNumber, TakesTheWholeTextOrNothing) {
  EXPECT_EQ(parse_number<uint16_t>("65535"), 65535);
  for (const char* bad : {"", "65536", "-1", "1 ", " 1", "+1", "1x"}) {
    EXPECT_FALSE(parse_number<uint16_t>(bad)) << bad;
  }
}

RC_GTEST_PROP(Base64, RoundTrips, (const std::vector<char>& letters)) {
  const std::string bytes(letters.begin(), letters.end());
  RC_ASSERT(from_base64(to_base64(bytes)).value() == bytes);
}

TEST(Base64, RefusesWhatOpenSslWouldLetThrough) {
  for (const char* bad : {"YQ", "Y===", "====", "YQ==YQ==", "    YQ==", "YWJj\n\n\n\n", "Y*Jj"}) {
    EXPECT_FALSE(from_base64(bad)) << bad;
  }
}

}  // namespace
}  // namespace dsec
