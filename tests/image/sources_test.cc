// Finding the image in each kind of source.
#include "fixture.h"
#include "image/reference.h"
#include "image/saved_image.h"
#include "image/skopeo.h"

namespace dsec::image::test {
namespace {

namespace json = boost::json;
using Sources = StoreTest;
using enum Code;

TEST_F(Sources, EveryPackagingOfTheSameLayersIsOneImage) {
  const std::string lower = tar({file("a", noise(600'000))});
  const std::string upper = tar({file(".wh.a"), file("b", "2")});
  Layout layout;
  layout.list(layout.add_image({compress("gzip", lower), compress("zstd", upper), lower}));
  const std::string layout_folder = save_folder(layout.files());
  const std::string oci = tar(layout.files());
  const std::string docker = tar(docker_save({lower, upper, lower}));

  const auto image = must(import("oci:" + layout_folder));
  EXPECT_EQ(image->layers.size(), 3);
  for (const std::string& source : {
           "oci:" + layout_folder + ":latest",
           layout_folder,
           "oci-archive:" + save(oci),
           save(oci),
           save(compress("zstd", oci)),
           "docker-archive:" + save(docker),
           "docker-archive:" + save(docker) + ":team/task",
           "docker-archive:" + save(docker) + ":registry.example/team/task:latest",
           save(compress("gzip", docker)),
       }) {
    EXPECT_EQ(must(import(source))->digest, image->digest) << source;
  }
  EXPECT_EQ(stored("layers").size(), 2);
}

TEST_F(Sources, CompressionDoesNotChangeARootsDigest) {
  const std::string plain = tar({file("a", noise(600'000)), file("b", std::string(900'000, 'b'))});
  const std::string digest = must(import(save(plain)))->digest;
  for (const char* program : {"gzip", "zstd", "xz -0"}) {
    EXPECT_EQ(must(import(save(compress(program, plain))))->digest, digest) << program;
    const std::string frames =
        compress(program, plain.substr(0, 1000)) + compress(program, plain.substr(1000));
    EXPECT_EQ(must(import(save(frames)))->digest, digest) << program;
  }
  EXPECT_EQ(must(import(save(compress("gzip", plain) + std::string(999, '\0'))))->digest, digest);
}

TEST_F(Sources, ARootThatHoldsAManifestIsStillARoot) {
  const std::string root = save(tar({file("manifest.json", "[]"), file("bin/sh")}));
  EXPECT_EQ(listing(mount_image(import(root)))["manifest.json"], "[]");
}

TEST_F(Sources, TheConfigGivesEnvWorkdirAndUser) {
  const auto config = json::parse(
      R"({"config": {"Env": ["A=1=2", "junk", "B="], "WorkingDir": "/w", "User": "me:staff"}})");
  const auto image = must(import(save(oci_archive({}, config.as_object()))));
  EXPECT_THAT(image->env, testing::ElementsAre("A=1=2", "B="));
  EXPECT_EQ(image->workdir, "/w");
  EXPECT_EQ(image->user, "me:staff");
  EXPECT_EQ(image->layers.size(), 1) << "an image with no layers gets an empty one";
}

TEST_F(Sources, AnIndexGivesThisMachinesPlatform) {
  Layout layout;
  const auto build = [&](const char* system, std::string_view architecture, const char* variant) {
    auto descriptor = layout.add_image({tar({file("for", cat(system, variant))})});
    descriptor["platform"] = {{"os", system}, {"architecture", architecture}, {"variant", variant}};
    return descriptor;
  };
  const auto foreign = build("linux", "s390x", "");
  layout.list(layout.add_index(
      {foreign, build("unknown", "unknown", ""), build("windows", host_architecture(), ""),
       build("linux", host_architecture(), "v3"), build("linux", host_architecture(), "v1")}));
  layout.list(layout.add_index({foreign, foreign}), "foreign");
  layout.list(layout.add_image({}, {{"architecture", "s390x"}}), "single");
  const std::string source = "oci:" + save_folder(layout.files());

  EXPECT_EQ(listing(mount_image(import(source + ":latest"))), (Listing{{"for", "linuxv1"}}));
  EXPECT_THAT(import(source + ":foreign"), FailsWith(invalid_request, "not built for linux/"));
  EXPECT_THAT(import(source + ":single"), FailsWith(invalid_request, "not built for linux/"));
  EXPECT_THAT(import(source), FailsWith(invalid_request, "foreign, latest, single"));
  EXPECT_THAT(import(source + ":typo"), FailsWith(image_not_found, R"(no tag "typo")"));
}

TEST_F(Sources, AWrongSourceSaysWhatIsWrong) {
  const std::string pipe = new_path();
  mkfifo(pipe.c_str(), 0600);
  Layout incomplete;
  incomplete.list(incomplete.add_image({tar({})}));
  incomplete.blobs.erase(incomplete.blobs.begin());
  const std::pair<std::string, const char*> cases[] = {
      {"python:3", "unknown kind of source"},
      {"oci:relative", "must be absolute"},
      {"docker://--help", "not an image reference"},
      {root_ + "/absent", "No such file"},
      {"oci:" + root_ + "/absent:tag", "No such file"},
      {"oci:" + root_, "index.json"},
      {pipe, "not a regular file"},
      {"docker-archive:" + save(tar({file("bin/sh")})), "neither manifest.json nor index.json"},
      {"docker-archive:" + save(tar({file("manifest.json", "{")})), "not valid JSON"},
      {"docker-archive:" + save(tar({file("manifest.json", "7")})), "lists no image"},
      {"docker-archive:" + save(tar({symbolic("manifest.json", "manifest.json")})), "has no file"},
      {"oci-archive:" + save(tar(incomplete.files())), "layer 1 of 1: the archive has no file"},
      {"oci-archive:" + save(oci_archive({tar({file("a", noise(9000))})}).substr(0, 5000)),
       "truncated"},
  };
  for (const auto& [source, words] : cases) {
    EXPECT_THAT(import(source), FailsWith(invalid_request, words));
  }
}

TEST(References, OnlyAHostInFrontNamesARegistry) {
  for (const char* name : {"registry.example/a", "localhost/a", "host:5000/a/b:1"}) {
    EXPECT_TRUE(names_registry(name)) << name;
  }
  for (const char* name : {"base", "python:3.12", "team/task:1.0", "./a", "docker://a.b/c", ""}) {
    EXPECT_FALSE(names_registry(name)) << name;
  }
}

TEST(References, OnlyRegistriesAndTheBaseImageAreNotLocal) {
  EXPECT_FALSE(is_local_source("docker://registry.example/a"));
  EXPECT_FALSE(is_local_source("builtin:base"));
  for (const char* source : {"/a", "oci:/a", "docker-archive:/a", "docker-daemon:a"}) {
    EXPECT_TRUE(is_local_source(source)) << source;
  }
}

TEST(References, ADigestOverridesATag) {
  const std::string pin = "@" + digest_of("");
  EXPECT_EQ(must(parse_source("docker://host:1/a:tag" + pin)).location, "host:1/a" + pin);
  EXPECT_EQ(must(parse_source("docker://host:1/a" + pin)).location, "host:1/a" + pin);
  EXPECT_EQ(must(parse_source("docker://host:1/a:tag")).location, "host:1/a:tag");
}

TEST(Skopeo, AnImagesNameDoesNotSwayTheVerdict) {
  EXPECT_EQ(explain_skopeo_failure("initializing source docker://host/unauthorized:denied: "
                                   "dial tcp: connect: connection refused")
                .code,
            store_unavailable);
}

}  // namespace
}  // namespace dsec::image::test
