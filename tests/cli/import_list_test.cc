#include "cli/import_list.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

namespace dsec::cli {

std::ostream& operator<<(std::ostream& stream, const ListEntry& entry) {
  return stream << format_entry(entry);
}

namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Result<std::vector<ListEntry>> parse(std::string_view text) {
  const auto exists = [](const std::string& path) { return path == "/here/rootfs"; };
  return parse_import_list(text, "list", {"/here", exists});
}

std::string error_of(std::string_view text) {
  const auto parsed = parse(text);
  return parsed ? "(accepted)" : parsed.error().message;
}

TEST(ImportList, CompletesSourcesAndNames) {
  const std::pair<const char*, ListEntry> cases[] = {
      {"python:3.12", {"docker://python:3.12", "python:3.12"}},
      {"docker://registry.example/a b", {"docker://registry.example/a", "b"}},
      {"Host.example:1/a:V1 b", {"docker://Host.example:1/a:V1", "b"}},
      {"docker-daemon:task:1", {"docker-daemon:task:1", "task:1"}},
      {"builtin:base", {"builtin:base", "base"}},
      {"rootfs", {"/here/rootfs", "rootfs"}},
      {"absent/", {"/here/absent/", "absent"}},
      {"tars/one.tar.zst", {"/here/tars/one.tar.zst", "one"}},
      {"oci:layout:v2", {"oci:/here/layout:v2", "layout:v2"}},
      {"docker-archive:/a/b.tar", {"docker-archive:/a/b.tar", "b"}},
      {R"('/a b/it''s.tar' "c")", {"/a b/it's.tar", "c"}},
      {"/a#b c # d e", {"/a#b", "c"}},
      {"a\t\"\"", {"docker://a", "a"}},
  };
  for (const auto& [line, expected] : cases) {
    EXPECT_THAT(parse(line).value(), ElementsAre(expected)) << line;
  }
}

TEST(ImportList, TakesARepeatedLineOnceAndOneSourceUnderTwoNames) {
  EXPECT_THAT(parse("a\ndocker://a a\na b").value(),
              ElementsAre(ListEntry{"docker://a", "a"}, ListEntry{"docker://a", "b"}));
}

TEST(ImportList, NamesEveryBadLineAndItsCause) {
  const std::pair<const char*, const char*> cases[] = {
      {"a b c", "in quotes"},
      {"Source Name", "neither a registry"},
      {"\"a b", "not closed"},
      {"\"a\"b", "put a space"},
      {"a,b", "neither a registry"},
      {"a b!", "invalid image name"},
      {"'/a b.tar'", "add a NAME"},
      {"~/a.tar", "without ~"},
      {"https://example/a", "unknown kind of source"},
      {"/a\x1b b", "control"},
      {"other first", "line 1 gives the name \"first\""},
  };
  std::string text = "first\r\n";
  for (const auto& [line, cause] : cases) {
    text += cat(line, "\r\n");
  }
  const std::string error = error_of(text);
  const auto messages = split(trim(error), '\n');
  ASSERT_EQ(messages.size(), std::size(cases)) << error;
  for (size_t index = 0; index < messages.size(); ++index) {
    EXPECT_THAT(messages[index], testing::StartsWith(cat("list:", index + 2, ": ")));
    EXPECT_THAT(messages[index], HasSubstr(cases[index].second));
  }
}

TEST(ImportList, RefusesUtf16AndCutsALongListOfErrors) {
  EXPECT_THAT(error_of(std::string("\xff\xfex\0\n\0", 6)), HasSubstr("save it as UTF-8"));
  std::string text;
  for (int line = 0; line < 25; ++line) {
    text += "a b c\n";
  }
  EXPECT_THAT(error_of(text), testing::EndsWith("in quotes\nand 5 more\n"));
}

rc::Gen<std::string> text_of(const std::string& letters) {
  return rc::gen::container<std::string>(rc::gen::elementOf(letters));
}

RC_GTEST_PROP(ImportList, ReadsBackWhatItWroteHoweverItIsLaidOut, ()) {
  std::vector<ListEntry> entries(*rc::gen::inRange<size_t>(0, 8));
  std::string text = *rc::gen::element<std::string>("", "\xef\xbb\xbf");
  std::string end;
  for (size_t index = 0; index < entries.size(); ++index) {
    entries[index].source = *rc::gen::element<std::string>("/", "oci:/") + *text_of("ab/:. #'\"\\");
    entries[index].name = cat('n', index, '-', *text_of("aZ9._+"));
    text += end + *text_of(" \t") + format_entry(entries[index]) + *text_of(" \t");
    text += *rc::gen::element<std::string>("", " # it's \"x", "\n\n#a b c");
    end = *rc::gen::element<std::string>("\n", "\r\n", "\r");
  }
  text += *rc::gen::element<std::string>("", end);
  RC_ASSERT(parse(text).value() == entries);
}

RC_GTEST_PROP(ImportList, WhateverItAcceptsCanBeFedBackIn, ()) {
  const auto piece = rc::gen::element<std::string>("a", "b", " ", "\t", "\"", "'", "#", "/", ":",
                                                   "oci:", "docker://", ".tar", "\n", "\xff");
  std::string text;
  for (int count = *rc::gen::inRange(0, 8); count > 0; --count) {
    text += *piece;
  }
  const auto entries = parse(text);
  if (!entries) {
    RC_ASSERT(entries.error().message.starts_with("list:"));
    return;
  }
  for (const ListEntry& entry : *entries) {
    RC_ASSERT(parse(format_entry(entry)).value() == std::vector{entry});
  }
}

}  // namespace
}  // namespace dsec::cli
