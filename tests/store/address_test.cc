#include "store/address.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "fixture.h"

namespace dsec::store {
namespace {

using testing::HasSubstr;
using testing::Not;

// Nothing here opens a store, so nothing is contacted.
class Address : public testing::Test {
 protected:
  Address() {
    for (const char* name : {"ENDPOINT_URL_S3", "ENDPOINT_URL", "REGION", "DEFAULT_REGION",
                             "CA_BUNDLE", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN",
                             "PROFILE", "SHARED_CREDENTIALS_FILE", "CONFIG_FILE"}) {
      variables.set(cat("AWS_", name), "");
    }
    variables.set("HOME", home / "");
  }

  static Result<StoreAddress> complete(const std::string& location) {
    return complete_address({.location = location});
  }

  TemporaryFolder home;
  Variables variables;
};

TEST_F(Address, LocationsAreNormalised) {
  EXPECT_EQ(complete("/a//b/./c/").value().location, "/a/b/c");
  EXPECT_EQ(complete("./a:b").value().location, std::filesystem::current_path() / "a:b");
  EXPECT_EQ(complete("s3://bucket/").value().location, "s3://bucket");
  EXPECT_EQ(complete("s3://bucket//a/b/").value().location, "s3://bucket/a/b");
}

TEST_F(Address, SlipsAreRefused) {
  for (const char* location : {"", "/", "~/x", "gs://b", "s3:/b", "S3://b", "http://h/b", "s3://",
                               "s3:///x", "s3://host:9000/b", "s3://b/../x", "a\nb"}) {
    EXPECT_EQ(error_of(complete(location)).code, Code::invalid_request) << location;
  }
}

TEST_F(Address, AnErrorDoesNotRepeatASecret) {
  EXPECT_THAT(error_of(complete("s3://key:hush@b")).message, Not(HasSubstr("hush")));
  variables.set("AWS_ENDPOINT_URL", "http://key:hush@127.0.0.1");
  EXPECT_THAT(error_of(complete("s3://b")).message, Not(HasSubstr("hush")));
}

TEST_F(Address, WhatIsGivenComesFirstThenVariablesThenFiles) {
  home.write(".aws/credentials",
             "[other]\naws_access_key_id=no\n[default]\r\n# aws_session_token = no\n"
             "aws_access_key_id = filed\naws_secret_access_key = a=b\naws_session_token=token\n");
  home.write(".aws/config", "[default]\nregion = eu-west-1\nsts =\n  region = nested\n");
  StoreAddress address = complete("s3://b").value();
  EXPECT_EQ(address.access_key, "filed");
  EXPECT_EQ(address.secret_key, "a=b");
  EXPECT_EQ(address.region, "eu-west-1");

  variables.set("AWS_ACCESS_KEY_ID", "variable");
  variables.set("AWS_SECRET_ACCESS_KEY", "secret");
  variables.set("AWS_DEFAULT_REGION", "eu-west-2");
  variables.set("AWS_ENDPOINT_URL", "http://127.0.0.1:1");
  variables.set("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:2");
  address = complete("s3://b").value();
  EXPECT_EQ(address.access_key, "variable");
  EXPECT_EQ(address.session_token, "");
  EXPECT_EQ(address.region, "eu-west-2");
  EXPECT_EQ(address.endpoint, "http://127.0.0.1:2");

  const StoreAddress given{
      .location = "s3://b", .region = "r", .access_key = "k", .secret_key = "s"};
  EXPECT_EQ(complete_address(given).value().access_key, "k");
  EXPECT_EQ(complete_address(given).value().region, "r");
}

TEST_F(Address, AProfileIsChosenByNameAndMustExist) {
  home.write(".aws/config", "[profile work]\naws_access_key_id=k\naws_secret_access_key=s\n");
  variables.set("AWS_PROFILE", "work");
  EXPECT_EQ(complete("s3://b").value().access_key, "k");
  variables.set("AWS_PROFILE", "wrok");
  EXPECT_THAT(error_of(complete("s3://b")).message, HasSubstr("wrok"));
}

TEST_F(Address, CredentialsMustBeAPairOfPlainLines) {
  variables.set("AWS_ACCESS_KEY_ID", "k");
  EXPECT_THAT(error_of(complete("s3://b")).message, HasSubstr("AWS_SECRET_ACCESS_KEY"));
  variables.set("AWS_SECRET_ACCESS_KEY", "s\n");
  EXPECT_THAT(error_of(complete("s3://b")).message, HasSubstr("line break"));
}

TEST(Endpoint, TheBucketIsInTheHostOnlyAtAws) {
  const auto url = [](const std::string& given, const std::string& bucket) {
    const auto found = bucket_endpoint({.endpoint = given, .region = "eu-west-1"}, bucket).value();
    return cat(found.scheme, "://", found.host, found.path);
  };
  EXPECT_EQ(url("", "b"), "https://b.s3.eu-west-1.amazonaws.com");
  EXPECT_EQ(url("", "b.c"), "https://s3.eu-west-1.amazonaws.com/b.c");
  EXPECT_EQ(url("http://[::1]:9000/base/", "b"), "http://[::1]:9000/base/b");
}

RC_GTEST_FIXTURE_PROP(Address, CompletingTwiceChangesNothing, ()) {
  const auto pieces =
      *rc::gen::container<std::vector<std::string>>(rc::gen::weightedElement<std::string>(
          {{40, "a"}, {30, "/"}, {8, "."}, {3, " "}, {1, ":"}, {1, "~"}, {1, "\xff"}}));
  std::string location = *rc::gen::element<std::string>("", "/", "s3://", "s3://b/");
  for (const std::string& piece : pieces) {
    location += piece;
  }
  const auto once = complete(location);
  if (!once) {
    RC_ASSERT(once.error().code == Code::invalid_request);
    return;
  }
  RC_ASSERT(once->location.starts_with('/') || once->location.starts_with("s3://"));
  RC_ASSERT(!once->location.ends_with('/'));
  RC_ASSERT(complete(once->location).value().location == once->location);
}

}  // namespace
}  // namespace dsec::store
