#include "agent/runtime/identity.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

namespace dsec::agent {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::string_view kPasswd = "broken\nann:x:1000:100::/home/ann:/bin/sh\nbig:x:70000:0::/:";
constexpr std::string_view kGroup = "users:x:100:ann\nsudo:x:27:bob,ann\nanna:x:28:anna";

Result<User> resolve(std::string_view spec) { return resolve_user(spec, kPasswd, kGroup); }

TEST(Identity, ANameOrItsNumberBringsHomeAndGroups) {
  for (const char* spec : {"ann", "1000"}) {
    EXPECT_EQ(resolve(spec)->home, "/home/ann");
    EXPECT_THAT(resolve(spec)->groups, ElementsAre(100, 27));
  }
}

TEST(Identity, AGivenGroupReplacesAllOthers) {
  EXPECT_THAT(resolve("ann:sudo")->groups, ElementsAre(27));
  EXPECT_EQ(resolve("5:6")->gid, 6);
}

TEST(Identity, RootNeedsNoEntry) {
  EXPECT_EQ(resolve_user("", "", "")->home, "/root");
  EXPECT_EQ(resolve_user("root:root", "", "")->gid, 0);
}

TEST(Identity, WhatIsUnknownOrUnmappedIsNamed) {
  EXPECT_THAT(resolve("bob").error().message, HasSubstr("user \"bob\""));
  EXPECT_THAT(resolve("ann:wheel").error().message, HasSubstr("group \"wheel\""));
  EXPECT_FALSE(resolve("big"));
  EXPECT_FALSE(resolve("65536"));
}

RC_GTEST_PROP(Identity, AnyTableGivesOnlyMappedIds, ()) {
  const auto text =
      rc::gen::container<std::string>(rc::gen::elementOf(std::string("::::,\na019-")));
  if (const auto user =
          resolve_user(*rc::gen::element<std::string>("a", "0", "a:a"), *text, *text)) {
    RC_ASSERT(user->uid < 65536U);
    RC_ASSERT(user->groups.at(0) == user->gid);
  }
}

}  // namespace
}  // namespace dsec::agent
