#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>

#include "base/log_events.h"

namespace dsec {
namespace {

TEST(LogEvent, HasItsFieldsInOrderAndLeavesOutEmptyOnes) {
  const LogField fields[] = {{"id", "a-1"}, {"code", ""}, {"ms", 1.5}, {"error", "no \"x\"\n\xff"}};
  EXPECT_EQ(format_event(LogFormat::text, "failed", fields),
            "failed id=a-1 ms=1.5 error=\"no \\\"x\\\"\\u000a\xef\xbf\xbd\"");
  EXPECT_EQ(format_event(LogFormat::json, "a\\b", fields),
            R"("message":"a\\b","id":"a-1","ms":1.5,"error":"no \"x\"\u000a)"
            "\xef\xbf\xbd\"");
}

RC_GTEST_PROP(LogEvent, NoValueBreaksOutOfItsStringOrItsLine, (const std::string& bytes)) {
  const std::string line = format_event(LogFormat::json, bytes, {});
  RC_ASSERT(is_utf8(line));
  RC_ASSERT(std::ranges::none_of(line, [](uint8_t letter) { return letter < ' '; }));
  size_t end = std::string_view(R"("message":")").size();
  while (line.at(end) != '"') {
    end += line[end] == '\\' ? 2 : 1;
  }
  RC_ASSERT(end == line.size() - 1);
}

}  // namespace
}  // namespace dsec
