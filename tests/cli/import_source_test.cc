#include "cli/import_source.h"

#include <gtest/gtest.h>

#include "scratch.h"

namespace dsec::cli {
namespace {

TEST(AbsoluteSource, ChangesOnlyRelativePaths) {
  const std::pair<const char*, const char*> cases[] = {
      {"root.tar", "/here/root.tar"},
      {"/root.tar", "/root.tar"},
      {"oci:layout:tag", "oci:/here/layout:tag"},
      {"oci-archive:../a.tar", "oci-archive:/here/../a.tar"},
      {"docker-archive:/a.tar:name:1", "docker-archive:/a.tar:name:1"},
      {"docker://registry.example/a", "docker://registry.example/a"},
      {"docker-daemon:a:1", "docker-daemon:a:1"},
      {"builtin:base", "builtin:base"},
  };
  for (const auto& [given, expected] : cases) {
    EXPECT_EQ(absolute_source(given, "/here"), expected);
  }
}

class RegistryAuth : public testing::Test {
 protected:
  RegistryAuth() {
    for (const char* name : {"REGISTRY_AUTH_FILE", "XDG_CONFIG_HOME", "DOCKER_CONFIG"}) {
      scratch.set_variable(name, std::nullopt);
    }
    scratch.set_variable("HOME", scratch.path("home"));
    scratch.set_variable("XDG_RUNTIME_DIR", scratch.path("run"));
    scratch.write("run/containers/auth.json", R"({"auths": {"a.example/team": {"auth": "A"}}})");
    scratch.write("home/.docker/config.json",
                  R"({"auths": {"https://b.example/v1/": {"auth": "B"}, "c.example": {"auth": "C"}},
                      "credsStore": "desktop"})");
  }

  Scratch scratch;
};

TEST_F(RegistryAuth, SendsOnlyTheLoginForTheSourcesRegistry) {
  EXPECT_EQ(find_registry_auth({"docker://a.example/team/x"}).value(),
            R"({"auths":{"a.example/team":{"auth":"A"}}})");
  EXPECT_EQ(find_registry_auth({"docker://b.example/x:1"}).value(),
            R"({"auths":{"https://b.example/v1/":{"auth":"B"}}})");
  EXPECT_EQ(find_registry_auth({"docker://d.example/x"}).value(), "");
  EXPECT_EQ(find_registry_auth({"oci:a.example/x"}).value(), "");
}

TEST_F(RegistryAuth, FlagsWinOverTheUsualFiles) {
  EXPECT_EQ(find_registry_auth({.source = "docker://c.example:5000/x", .creds = "u:p"}).value(),
            R"({"auths":{"c.example:5000":{"auth":"dTpw"}}})");
  scratch.write("mine.json", R"({"auths": {"c.example": {"auth": "mine"}}})");
  const std::string mine = scratch.path("mine.json");
  EXPECT_EQ(find_registry_auth({.source = "docker://c.example/x", .authfile = mine}).value(),
            R"({"auths":{"c.example":{"auth":"mine"}}})");
  EXPECT_FALSE(find_registry_auth({.source = "docker://b.example/x", .authfile = mine}));
}

}  // namespace
}  // namespace dsec::cli
