#include "network/plan.h"

#include <gmock/gmock.h>

namespace dsec::network {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr std::string_view kToolsSaid = R"(pypi default https://index.test/simple
pypi host https://files.test
npm default https://registry.test/
npm index https://registry.test
apt host http://user:password@archive.test:3142/debian/
apt host cdrom://disk/
)";

Plan plan_for(const std::vector<std::string>& allowed, const std::string& more_said = "",
              const NetworkPolicy& policy = {}) {
  const Survey survey{.groups = read_groups(cat(kToolsSaid, more_said), policy)};
  return make_plan({.rules = {allowed}}, policy, survey, {}).value();
}

TEST(Plan, AGroupIsWhatTheNodesToolFetchesFrom) {
  const Plan plan = plan_for({"apt", "npm", "pypi:443"});
  EXPECT_THAT(plan.grant.allowed, ElementsAre("archive.test:3142", "registry.test",
                                              "index.test:443", "files.test:443"));
  EXPECT_THAT(plan.env, IsEmpty());
  EXPECT_FALSE(plan.trusts_node);
}

TEST(Plan, TheNodesOwnIndexIsAMirrorWhosePasswordStaysOutside) {
  const Plan plan = plan_for({"pypi"}, "pypi index https://me:pw@mirror.test/root/+simple/");
  EXPECT_THAT(plan.env, Contains("PIP_INDEX_URL=https://mirror.test/root/+simple/"));
  EXPECT_THAT(plan.grant.allowed, Contains("mirror.test:443"));
  EXPECT_EQ(plan.grant.detours.at(0).url, "https://me:pw@mirror.test");
  EXPECT_TRUE(plan.trusts_gateway);
}

TEST(Plan, TheConfigRedefinesAGroup) {
  const NetworkPolicy policy{
      .groups = {{"npm", {{"own.test"}}}, {"apt", {{}, "http://m.test/pub/debian/"}}}};
  const Plan plan = plan_for({"npm", "apt"}, "", policy);
  EXPECT_THAT(plan.grant.allowed, ElementsAre("own.test", "archive.test:3142"));
  EXPECT_EQ(plan.grant.detours.at(0).url, "http://m.test/pub");
}

TEST(Plan, AGroupWithoutItsToolIsEmptyAndSaysSo) {
  const auto plan = make_plan({.rules = {{"npm"}}}, {}, {.groups = read_groups("", {})}, {});
  EXPECT_THAT(plan.value().warnings, ElementsAre(HasSubstr("network.groups.npm")));
}

TEST(Plan, AnEmptyGroupThatShouldCloseOrRecordSomethingIsRefused) {
  const Survey survey{.groups = read_groups("", {})};
  EXPECT_TRUE(make_plan({.rules = {{"a.test"}, {"npm"}}}, {}, survey, {}));
  EXPECT_FALSE(make_plan({.rules = {{"*"}, {"npm"}}}, {}, survey, {}));
  EXPECT_FALSE(make_plan({.recording = "r", .recorded_hosts = {"npm"}}, {}, survey, {}));
}

TEST(Plan, ToolsThatCouldNotBeAskedAreThePlatformsFault) {
  const Survey survey{.groups = read_groups("", {}), .failure = "they took a minute"};
  EXPECT_EQ(make_plan({.rules = {{"npm"}}}, {}, survey, {}).error().code,
            Code::network_unavailable);
  EXPECT_TRUE(make_plan({.rules = {{"a.test"}}}, {}, survey, {}));
}

TEST(Survey, NoProxyIsReadAsCurlReadsIt) {
  EXPECT_THAT(
      read_no_proxy("localhost, .corp.test,10.0.0.0/8,,bad name,::1"),
      ElementsAre("localhost.", "*.localhost", "corp.test", "*.corp.test", "10.0.0.0/8", "[::1]"));
}

TEST(Policy, NamesTheKeyThatIsWrong) {
  const std::pair<NetworkPolicy, std::string> cases[] = {
      {{.allow_private = {"10.0.0.1/8"}}, "network.allow_private"},
      {{.allow_private = {"10.0.0.0/8:80"}}, "network.allow_private"},
      {{.proxy = "socks5://proxy.test"}, "network.proxy"},
      {{.groups = {{"mine", {{"pypi"}}}}}, "network.groups.mine.hosts"},
      {{.groups = {{"mine", {}}}}, "network.groups.mine needs hosts"},
      {{.groups = {{"a.b", {{"a.test"}}}}}, "network.groups.a.b"},
      {{.groups = {{"npm", {{}, "mirror.test"}}}}, "network.groups.npm.mirror"},
      {{.secrets = {{"key", {.host = "a.test"}}}}, "network.secrets.key"},
  };
  for (const auto& [policy, key] : cases) {
    const auto checked = check_policy(policy);
    ASSERT_FALSE(checked) << key;
    EXPECT_THAT(checked.error().message, HasSubstr(key));
  }
}

}  // namespace
}  // namespace dsec::network
