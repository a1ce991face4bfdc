#include "cli/dockerfile.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

namespace dsec::cli {
namespace {

// Puts brackets around each image but "remote".
std::string marked(std::string_view dockerfile, const Variables& build_args = {}) {
  const auto mark = [](const std::string& image) -> std::optional<std::string> {
    return image == "remote" ? std::nullopt : std::optional(cat('<', image, '>'));
  };
  return replace_images(dockerfile, build_args, mark).value();
}

TEST(Dockerfile, AStageHidesAnImageOnlyAfterItsOwnFrom) {
  EXPECT_EQ(marked("FROM base AS Base\nFROM base\nCOPY --from=base a b\nCOPY --from=0 a b\n"),
            "FROM <base> AS Base\nFROM base\nCOPY --from=base a b\nCOPY --from=0 a b\n");
}

TEST(Dockerfile, FindsImagesInFlagsAndNowhereElse) {
  const std::pair<const char*, const char*> cases[] = {
      {"from --platform=linux/amd64 a as b", "from --platform=linux/amd64 <a> as b\n"},
      {"COPY --chown=1 --from=\"a\" x y", "COPY --chown=1 --from=<a> x y\n"},
      {"RUN --mount=from=a,dst=/a --mount=type=bind,from=b echo --from=c  'd'",
       "RUN --mount=from=<a>,dst=/a --mount=type=bind,from=<b> echo --from=c  'd'\n"},
      {"\xef\xbb\xbf"
       "FROM \\ \r\n# why\r\n\r\n a\r\n",
       "FROM  <a>\n"},
      {"# escape=`\nRUN a\\\nFROM `\nb\n", "# escape=`\nRUN a\\\nFROM <b>\n"},
  };
  for (const auto& [given, expected] : cases) {
    EXPECT_EQ(marked(given), expected);
  }
  for (const char* untouched : {"FROM scratch", "FROM \\\n remote\r\n", "# FROM a\n",
                                "RUN echo \\\nFROM a\n", "from a import b\n", "FROM $UNSET"}) {
    EXPECT_EQ(marked(untouched), untouched);
  }
}

TEST(Dockerfile, ExpandsTheVariablesInScope) {
  const auto last_line = [](const std::string& dockerfile) {
    const std::string text = marked(dockerfile, {{"GIVEN", "given"}});
    return std::string(split(trim(text), '\n').back());
  };
  EXPECT_EQ(last_line("ARG A=\"a\" GIVEN=x\nARG B=$A:${GIVEN}\nFROM $B"), "FROM <a:given>");
  EXPECT_EQ(last_line("ARG A=a\nFROM ${GIVEN:-${A}}${A:+b}${B:+c}"), "FROM <ab>");
  EXPECT_EQ(last_line("ARG A=a\nFROM scratch\nARG A=b\nFROM $A"), "FROM <a>");
  EXPECT_EQ(last_line("ARG A=a B=b\nFROM scratch\nARG A\nENV C c\nCOPY --from=$A$B$C x y"),
            "COPY --from=<ac> x y");
}

RC_GTEST_PROP(Dockerfile, KeepsItsTextIfNoImageIsReplaced, ()) {
  const auto piece = rc::gen::element<std::string>("FROM ", "ARG ", "COPY --", "from=", "a", " AS ",
                                                   "$", "{", "}", ":-", "\"", "\\", "#", "=", "\n");
  std::string text;
  for (const std::string& part : *rc::gen::container<std::vector<std::string>>(piece)) {
    text += part;
  }
  const auto leave = [](const std::string& /*image*/) { return std::optional<std::string>(); };
  RC_ASSERT(replace_images(text, {}, leave).value() == text);
}

}  // namespace
}  // namespace dsec::cli
