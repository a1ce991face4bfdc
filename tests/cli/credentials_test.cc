#include "cli/credentials.h"

#include <gmock/gmock.h>

#include "scratch.h"

namespace dsec::cli {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class FindCredentials : public testing::Test {
 protected:
  FindCredentials() {
    scratch.set_variable("DSEC_URL", std::nullopt);
    scratch.set_variable("DSEC_API_KEY", std::nullopt);
    scratch.write("usual/client.json", R"({"url": "http://usual", "api_key": "usual key"})");
  }

  Result<Credentials> find(const std::optional<std::string>& state_dir = std::nullopt) {
    return find_credentials(state_dir, scratch.path("usual"));
  }

  Scratch scratch;
};

TEST_F(FindCredentials, TheFlagWinsOverVariablesAndTheyOverTheUsualFile) {
  EXPECT_EQ(find().value().api_key, "usual key");

  scratch.set_variable("DSEC_URL", "http://a, http://b,");
  scratch.set_variable("DSEC_API_KEY", "given key");
  EXPECT_THAT(find().value().urls, ElementsAre("http://a", "http://b"));
  EXPECT_EQ(find().value().api_key, "given key");

  scratch.write("other/client.json", R"({"url": "http://other", "api_key": "other key"})");
  EXPECT_EQ(find(scratch.path("other")).value().api_key, "other key");
}

TEST_F(FindCredentials, TheStoredKeyGoesOnlyToTheStoredUrl) {
  scratch.set_variable("DSEC_URL", "http://usual");
  EXPECT_EQ(find().value().api_key, "usual key");
  scratch.set_variable("DSEC_URL", "http://elsewhere");
  EXPECT_THAT(find().error().message, HasSubstr("DSEC_API_KEY"));
}

TEST_F(FindCredentials, AMissingOrDamagedFileIsExplained) {
  EXPECT_THAT(find(scratch.path("none")).error().message, HasSubstr("dsec serve"));
  scratch.write("usual/client.json", R"({"url": 1)");
  EXPECT_THAT(find().error().message, HasSubstr("client.json is not JSON"));
}

}  // namespace
}  // namespace dsec::cli
