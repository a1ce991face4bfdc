#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "auth/names.h"
#include "auth/quota_book.h"

namespace dsec::auth {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

rc::Gen<std::string> tricky_text() {
  return rc::gen::container<std::string>(rc::gen::elementOf(std::string("ab/~@:.-_\x1f\n")));
}

std::string any_project() {
  return *rc::gen::element<std::string>("", "a", "b", "a/b", "ab", "a/b/a");
}

TEST(Names, AProjectIsWithinItselfAndThoseAbove) {
  EXPECT_TRUE(is_within("a/b", "a") && is_within("a", "a") && is_within("a", ""));
  EXPECT_FALSE(is_within("ab", "a") || is_within("a", "a/b") || is_within("", "a"));
}

RC_GTEST_PROP(Names, AParsedProjectHasNoEmptyPart, ()) {
  const std::string text = *rc::gen::resize(5, tricky_text());
  if (const auto project = parse_project(text)) {
    RC_ASSERT(shown_project(*project) == text);
    RC_ASSERT(!text.starts_with('/') && !text.ends_with('/') &&
              text.find("//") == std::string::npos);
  }
}

RC_GTEST_PROP(Names, NoImageNamePassesForAnotherProjects, ()) {
  const std::string project = any_project();
  const std::string name = "a" + *rc::gen::resize(8, tricky_text());
  if (const auto scoped = scope_image(project, name)) {
    RC_ASSERT(split_image(*scoped).project == project);
    RC_ASSERT(split_image(*scoped).name == name);
  }
}

Holding one_in(std::string project) { return {std::move(project), {.sandboxes = 1}}; }

TEST(QuotaBook, AQuotaCoversTheProjectsBelowOnEveryNode) {
  const Projects projects{{"a", {.name = "a", .quota = {{.sandboxes = 2}}}},
                          {"a/b", {.name = "a/b"}}};
  QuotaBook book;
  EXPECT_THAT(book.rule({.node = "x", .wishes = {one_in("a/b")}}, projects, {}).refusals,
              ElementsAre(""));
  const Statement two{.node = "y", .wishes = {one_in("a"), one_in("a/b")}};
  EXPECT_THAT(book.rule(two, projects, {}).refusals, ElementsAre("", HasSubstr("max_sandboxes")));
  book.forget_unless([](const std::string& node) { return node != "x"; });
  EXPECT_THAT(book.rule(two, projects, {}).refusals, ElementsAre("", ""));
}

TEST(QuotaBook, ALateStatementFreesNothing) {
  const Projects projects{{"a", {.name = "a", .quota = {{.sandboxes = 1}}}}};
  QuotaBook book;
  book.rule({.node = "x", .sequence = 2, .held = {one_in("a")}}, projects, {});
  book.rule({.node = "x", .sequence = 1}, projects, {});
  EXPECT_THAT(book.rule({.node = "y", .wishes = {one_in("a")}}, projects, {}).refusals,
              ElementsAre(HasSubstr("max_sandboxes")));
}

TEST(QuotaBook, TheRateSavesUpOneSecondAtMost) {
  const Projects projects{{"a", {.name = "a", .quota = {.creates_per_1000_s = 10'000}}}};
  QuotaBook book;
  const auto granted_at = [&](Duration time) {
    const Statement many{.node = "x", .wishes = {50, one_in("a")}};
    return std::ranges::count(book.rule(many, projects, Deadline() + time).refusals, "");
  };
  EXPECT_EQ(granted_at(0s), 10);
  EXPECT_EQ(granted_at(350ms), 3);
  EXPECT_EQ(granted_at(1h), 10);
}

}  // namespace
}  // namespace dsec::auth
