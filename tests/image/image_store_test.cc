// Names, and what failed, cancelled, killed and simultaneous imports leave behind.
#include <sys/mount.h>
#include <sys/wait.h>

#include <csignal>
#include <future>
#include <thread>

#include "base/crypto.h"
#include "base/units.h"
#include "fixture.h"

namespace dsec::image::test {
namespace {

using enum Code;
using testing::IsEmpty;

class Store : public StoreTest {
 protected:
  std::string root_with(const std::string& content) { return save(tar({file("f", content)})); }
  std::string digest_at(const std::string& reference) {
    return must(store_->find(reference))->digest;
  }
};

TEST_F(Store, ANameKeepsItsContent) {
  const auto first = must(import(root_with("1"), "task"));
  EXPECT_EQ(must(import(root_with("1"), "task"))->source, first->source);
  EXPECT_THAT(import(root_with("2"), "task"), FailsWith(name_exists, "--replace"));
  EXPECT_EQ(digest_at("task"), first->digest);
  EXPECT_EQ(stored("layers").size(), 1);
  EXPECT_EQ(stored("manifests").size(), 1);
}

TEST_F(Store, APinSurvivesReplacementAndRestart) {
  const auto old = must(import(root_with("1"), "task"));
  const auto current = must(import(root_with("2"), "task", true));
  const auto other = must(import(root_with("3"), "other"));
  reopen();
  EXPECT_EQ(digest_at("task"), current->digest);
  EXPECT_EQ(listing(mount_image(store_->find("task@" + old->digest))), (Listing{{"f", "1"}}));
  EXPECT_FALSE(store_->find("task@" + other->digest));
  EXPECT_THAT(import(root_with("4"), "task@" + old->digest, true), FailsWith(name_exists, "pins"));
  EXPECT_EQ(store_->list().size(), 2);
}

TEST_F(Store, EveryFieldSurvivesARestart) {
  const std::string name = "host.example:5000/team/task:1@" + digest_of("in the registry");
  const auto config =
      boost::json::parse(R"({"config": {"Env": ["A=\"é\n"], "WorkingDir": "/w", "User": "7"}})");
  const auto before = must(import(save(oci_archive({tar({})}, config.as_object())), name));
  reopen();
  const auto fields = [](const Image& image) {
    return std::tie(image.name, image.digest, image.env, image.workdir, image.user, image.source,
                    image.created_at_ms, image.layers.at(0).digest, image.layers.at(0).size_bytes);
  };
  EXPECT_EQ(fields(*must(store_->find(name))), fields(*before));
  EXPECT_EQ(digest_at(cat(name, '@', before->digest)), before->digest);
}

// Users record digests, so the bytes that an archive gives may not drift.
TEST_F(Store, DigestsAreFixedAndHashTheLayersFile) {
  const auto image = must(import(root_with("1")));
  const Layer& layer = image->layers[0];
  EXPECT_EQ(digest_of(shell(cat("cat ", store_path_, '/', ImageStore::layer_path(layer)))),
            layer.digest);
  EXPECT_EQ(image->digest,
            "sha256:99e3b634ce5b9ee6e90a4e084a96b48146bca08113b46a7d0524c0a95ae61850");
}

TEST_F(Store, RemovingANameKeepsItsLayers) {
  must(import(root_with("1"), "pyhton"));
  EXPECT_TRUE(store_->remove("pyhton"));
  EXPECT_THAT(store_->remove("pyhton"), FailsWith(image_not_found, "pyhton"));
  shell(cat("mkdir ", store_path_, "/scratch/killed"));
  reopen();
  EXPECT_EQ(store_->find("pyhton").error().message,
            R"(image "pyhton" not found; see "dsec image ls")");
  EXPECT_EQ(stored("layers").size(), 1);
}

TEST_F(Store, BadNamesAreRefused) {
  const std::string source = root_with("1");
  for (const std::string name : {"", "../up", "-x", "a b", "a@b", "docker://a", "caf\xc3\xa9"}) {
    EXPECT_THAT(store_->import({source, name}, {}, {}), FailsWith(invalid_request, "image name"));
  }
  EXPECT_TRUE(import(source, std::string(512, 'n')));
  EXPECT_FALSE(import(source, std::string(513, 'n')));
}

TEST_F(Store, ANewerFormatIsRefusedAndDamageIsRepairedByImporting) {
  const auto image = must(import(root_with("1"), "task"));
  const std::string record = cat(store_path_, "/names/", sha256_hex("task"), ".json");
  shell(R"(sed -i 's/"format":1/"format":2/' )" + record);
  EXPECT_THAT(ImageStore::open(store_path_), FailsWith(unsupported, "newer dsec"));

  shell(cat("truncate -s 9 ", record, ' ', store_path_, "/layers/* ", store_path_, "/manifests/*"));
  reopen();
  EXPECT_THAT(store_->list(), IsEmpty());
  must(import(root_with("1"), "task"));
  reopen();
  EXPECT_EQ(listing(mount_image(store_->find("task"))), (Listing{{"f", "1"}}));
}

TEST_F(Store, OfSimultaneousImportsOntoOneNameOneWins) {
  std::vector<std::future<Imported>> imports;
  imports.reserve(8);
  for (unsigned index = 0; index < 8; ++index) {
    imports.push_back(
        std::async(std::launch::async, [this, source = root_with(noise(kMiB, index))] {
          return store_->import({source, "task"}, {}, {});
        }));
  }
  std::vector<std::string> winners;
  for (auto& future : imports) {
    if (const Imported image = future.get()) {
      winners.push_back((*image)->digest);
    } else {
      EXPECT_THAT(image, FailsWith(name_exists, "task"));
    }
  }
  reopen();
  EXPECT_THAT(winners, testing::ElementsAre(digest_at("task")));
  EXPECT_EQ(stored("layers").size(), 1);
}

TEST_F(Store, AnImportKilledAtAnyMomentLeavesOneWholeImage) {
  const std::string old_source = root_with("old");
  std::vector<std::string> layers(20);
  for (unsigned index = 0; index < layers.size(); ++index) {
    layers[index] = tar({file("f", noise(5000, index))});
  }
  const std::string new_source = save(oci_archive(layers));
  bool replaced = false;
  for (auto delay = 0us; !replaced; delay += 50us + delay / 50) {
    store_path_ = new_path();
    reopen();
    const auto old = must(import(old_source, "task"));
    const pid_t child = fork();
    if (child == 0) {
      _exit(import(new_source, "task", true) ? 0 : 1);
    }
    ASSERT_GT(child, 0);
    std::this_thread::sleep_for(delay);
    kill(child, SIGKILL);
    int status = 0;
    waitpid(child, &status, 0);
    ASSERT_TRUE(WIFSIGNALED(status) || WEXITSTATUS(status) == 0);

    reopen();
    ASSERT_THAT(stored("scratch"), IsEmpty());
    ASSERT_EQ(stored("layers").size(), stored("manifests").size() == 2 ? 21 : 1);
    replaced = digest_at("task") != old->digest;
  }
  EXPECT_TRUE(listing(mount_image(store_->find("task")))["f"] == noise(5000, 19));
}

TEST_F(Store, LayersThatAKilledImportHadMovedInAreFreed) {
  must(import(root_with("1"), "task"));
  const auto kept = stored("layers");
  shell(cat("cd ", store_path_, "; mkdir scratch/killed; touch layers/", sha256_hex(""), ".erofs"));
  reopen();
  EXPECT_EQ(stored("layers"), kept);
}

TEST_F(Store, AFullDiskIsThePlatformsFaultAndLeaksNothing) {
  store_path_ = save_folder({file("mount point")});
  ASSERT_EQ(mount("tmpfs", store_path_.c_str(), "tmpfs", 0, "size=1m"), 0);
  reopen();
  EXPECT_THAT(import(root_with(noise(2 * kMiB))), FailsWith(node_exhausted, "No space left"));
  EXPECT_TRUE(import(root_with(noise(900 * kKiB))));
}

TEST_F(Store, ProgressNamesEachLayerAndCancellingLeaksNothing) {
  const std::string layer = tar({file("f", noise(kMiB))});
  const ImportRequest request{"oci-archive:" + save(oci_archive({tar({}), layer})), "task"};
  std::stop_source stop;
  std::vector<ImportProgress> seen;
  const auto watch = [&](const ImportProgress& progress) {
    seen.push_back(progress);
    if (progress.stage == "layer 2 of 2") {
      stop.request_stop();
    }
  };
  EXPECT_THAT(store_->import(request, watch, stop.get_token()),
              FailsWith(store_unavailable, "cancelled"));
  EXPECT_EQ(seen.front().stage, "layer 1 of 2");
  EXPECT_EQ(seen.back().total_bytes, layer.size());
  EXPECT_THAT(stored("layers"), IsEmpty());
  EXPECT_THAT(store_->list(), IsEmpty());
}

}  // namespace
}  // namespace dsec::image::test
