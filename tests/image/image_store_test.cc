// Names, and what failed, cancelled, killed and simultaneous imports leave behind.
#include <sys/mount.h>
#include <sys/wait.h>

#include <csignal>
#include <future>
#include <thread>

#include "base/crypto.h"
#include "base/units.h"
#include "fixture.h"
#include "image/stored_layers.h"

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

  static Collected collect(ImageStore& store, bool dry_run = false) {
    Meter unseen({}, {});
    return must(store.collect(dry_run, unseen));
  }

  // Another node, on a store that all such share.
  std::unique_ptr<ImageStore> node() {
    return must(ImageStore::open({new_path(), StoreAddress{root_ + "/shared"}, "a node"}));
  }
};

TEST_F(Store, ANameKeepsItsContent) {
  const auto first = must(import(root_with("1"), "task"));
  EXPECT_EQ(must(import(root_with("1"), "task"))->source, first->source);
  EXPECT_THAT(import(root_with("2"), "task"), FailsWith(name_exists, "--replace"));
  EXPECT_EQ(digest_at("task"), first->digest);
  EXPECT_EQ(stored("layers").size(), 1);
  EXPECT_EQ(stored("names").size(), 1);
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
  EXPECT_EQ(must(store_->list()).size(), 2);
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
  EXPECT_EQ(digest_of(shell(cat("cat ", store_path_, '/', data_key(layer)))), layer.digest);
  EXPECT_EQ(image->digest,
            "sha256:f3ffc0719468103dd35e8b288fe4bb88dac988d1480a6723133dfdd810d7a8a7");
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
    EXPECT_THAT(import_into(*store_, {source, name}), FailsWith(invalid_request, "image name"));
  }
  EXPECT_TRUE(import(source, std::string(512, 'n')));
  EXPECT_FALSE(import(source, std::string(513, 'n')));
}

TEST_F(Store, ANewerFormatIsRefused) {
  const std::string line = R"({"id":"1","format":2})";
  shell(cat("printf '%s\\n' '", line, "' ", sha256_hex(line), " >", store_path_, "/dsec-store"));
  EXPECT_THAT(ImageStore::open({store_path_}), FailsWith(unsupported, "newer dsec"));
}

TEST_F(Store, ADamagedNameIsAFaultAndStopsCollectionUntilItIsReplaced) {
  must(import(root_with("1"), "task"));
  shell(cat("sed -i s/task/tusk/ ", stored("names").at(0)));
  reopen();
  Meter unseen({}, {});
  EXPECT_THAT(must(store_->list()), IsEmpty());
  EXPECT_THAT(store_->find("task"), FailsWith(store_unavailable, "--replace"));
  EXPECT_THAT(store_->collect(false, unseen), FailsWith(store_unavailable, "damaged"));
  EXPECT_FALSE(import(root_with("2"), "task"));
  must(import(root_with("2"), "task", true));
  EXPECT_EQ(collect(*store_).removed_layers, 1);
  EXPECT_EQ(listing(mount_image(store_->find("task"))), (Listing{{"f", "2"}}));
}

TEST_F(Store, OfSimultaneousImportsOntoOneNameOneWins) {
  std::vector<std::future<Imported>> imports;
  imports.reserve(8);
  for (unsigned index = 0; index < 8; ++index) {
    imports.push_back(
        std::async(std::launch::async, [this, source = root_with(noise(kMiB, index))] {
          return import_into(*store_, {source, "task"});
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
  collect(*store_);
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
    replaced = digest_at("task") != old->digest;
    collect(*store_);
    ASSERT_EQ(stored("layers").size(), replaced ? 21 : 1);
    ASSERT_THAT(stored("holds"), IsEmpty());
    ASSERT_THAT(stored("tmp"), IsEmpty());
  }
  EXPECT_TRUE(listing(mount_image(store_->find("task")))["f"] == noise(5000, 19));
}

TEST_F(Store, AFullDiskIsThePlatformsFaultAndLeaksNothing) {
  store_path_ = save_folder({file("mount point")});
  ASSERT_EQ(mount("tmpfs", store_path_.c_str(), "tmpfs", 0, "size=2m"), 0);
  reopen();
  EXPECT_THAT(import(root_with(noise(3 * kMiB))), FailsWith(node_exhausted, "No space left"));
  EXPECT_TRUE(import(root_with(noise(1400 * kKiB))));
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
  Meter meter(watch, stop.get_token());
  EXPECT_THAT(store_->import(request, meter), FailsWith(store_unavailable, "cancelled"));
  EXPECT_EQ(seen.front().stage, "layer 1 of 2");
  EXPECT_EQ(seen.back().total_bytes, layer.size());
  EXPECT_THAT(stored("layers"), IsEmpty());
  EXPECT_THAT(must(store_->list()), IsEmpty());
}

TEST_F(Store, CollectingKeepsNamedEarlierAndHeldLayers) {
  const auto earlier = must(import(root_with("1"), "task"));
  must(import(root_with("2"), "task", true));
  Hold hold = must(store_->hold_present(must(import(root_with("3"), "held"))->layers));
  const auto unused = must(import(root_with("4"), "unused"));
  ASSERT_TRUE(store_->remove("held") && store_->remove("unused"));

  EXPECT_EQ(collect(*store_, true).removed_layers, 1);
  EXPECT_EQ(stored("layers").size(), 4);
  const Collected collected = collect(*store_);
  EXPECT_GT(collected.freed_bytes, unused->layers[0].size_bytes);
  EXPECT_EQ(collected.holders.at(0).layers, 1);
  EXPECT_EQ(stored("layers").size(), 3);

  hold.reset();
  EXPECT_THAT(store_->remove("task@" + digest_at("task")),
              FailsWith(invalid_request, "stands for"));
  ASSERT_TRUE(store_->remove("task@" + earlier->digest));
  EXPECT_EQ(collect(*store_).removed_layers, 2);
  EXPECT_EQ(listing(mount_image(store_->find("task"))), (Listing{{"f", "2"}}));
}

TEST_F(Store, AHoldWaitsForASweepOfItsLayerUnlessTheCollectorIsLongDead) {
  const auto collector = node();
  const auto user = node();
  const auto image = must(import_into(*user, {root_with("1"), "task"}));
  const Hold other = must(collector->holds().announce_sweep({digest_of("another")}));
  EXPECT_TRUE(user->hold_present(image->layers));

  const Hold sweep = must(collector->holds().announce_sweep({image->layers[0].digest}));
  auto waiting = std::async(std::launch::async, [&] { return user->hold_present(image->layers); });
  EXPECT_EQ(waiting.wait_for(300ms), std::future_status::timeout);
  shell(
      cat("cd ", root_, "/shared; rm ", data_key(image->layers[0]), "; touch -d -1hour ", *sweep));
  EXPECT_THAT(waiting.get(), FailsWith(store_unavailable, "is missing"));
}

// Each round makes a layer garbage, and then wants it again while others collect.
TEST_F(Store, CollectorsOnOtherNodesNeverTakeWhatAnImportReuses) {
  std::atomic<uint64_t> removed = 0;
  std::vector<std::jthread> collectors;
  collectors.reserve(2);
  for (int count = 0; count < 2; ++count) {
    collectors.emplace_back([&, store = node()](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        removed += collect(*store).removed_layers;
      }
    });
  }
  // A store of its own skips the wait after a removal, and is otherwise the same.
  const auto importer = must(ImageStore::open({root_ + "/shared"}));
  const std::string source = root_with("1");
  for (int round = 0; round < 300 || (removed == 0 && round < 30'000); ++round) {
    const auto image = must(import_into(*importer, {source, "task"}));
    std::this_thread::sleep_for(round % 5 * 200us);
    ASSERT_TRUE(check_present(importer->objects(), image->layers)) << "round " << round;
    ASSERT_TRUE(importer->remove("task"));
    std::this_thread::sleep_for(round % 7 * 300us);
  }
  EXPECT_GT(removed, 0);
}

TEST_F(Store, AnotherNodeSeesEachChangeOnceItIsAcknowledged) {
  const auto writer = node();
  const auto reader = node();
  EXPECT_THAT(reader->find("task"), FailsWith(image_not_found, "task"));
  const auto first = must(import_into(*writer, {root_with("1"), "task"}));
  EXPECT_EQ(must(reader->find("task"))->digest, first->digest);
  const auto second = must(import_into(*writer, {root_with("2"), "task", true}));
  EXPECT_EQ(reader->known("task"), nullptr);
  EXPECT_EQ(must(reader->find("task"))->digest, second->digest);
}

TEST_F(Store, AnEmptyMountPointIsAFaultAndIsNeverWrittenTo) {
  const auto store = node();
  const auto image = must(import_into(*store, {root_with("1"), "task"}));
  shell(cat("cd ", root_, "; mv shared away; mkdir shared"));
  Meter unseen({}, {});
  const auto gone = FailsWith(store_unavailable, "mounted");
  EXPECT_THAT(store->find("task"), gone);
  EXPECT_THAT(store->list(), gone);
  EXPECT_THAT(store->collect(false, unseen), gone);
  EXPECT_THAT(store->hold_present(image->layers), gone);
  EXPECT_THAT(import_into(*store, {root_with("2"), "other"}), gone);
  shell(cat("cd ", root_, "; rmdir shared; mv away shared"));
  EXPECT_TRUE(store->find("task"));
}

TEST_F(Store, VerifyingFindsDamageThatImportingAgainRepairs) {
  const std::string source = root_with(noise(100 * kKiB));
  const auto image = must(import(source, "task"));
  const std::string data = cat(store_path_, '/', data_key(image->layers[0]));
  const std::string index = cat(store_path_, '/', index_key(image->layers[0]));
  const std::pair<std::string, std::string> damages[] = {
      {"printf wrong | dd conv=notrunc bs=1 seek=50000 of=" + data, "corrupt at byte 49152"},
      {"truncate -s 9 " + data, "has 9 bytes"},
      {"rm " + data, "missing"},
      {"truncate -s -1 " + index, "corrupt index"},
  };
  Meter unseen({}, {});
  const auto problems = [&] {
    return must(verify_layers(store_->objects(), image->layers, unseen));
  };
  for (const auto& [command, words] : damages) {
    shell(command);
    EXPECT_THAT(problems(), testing::ElementsAre(testing::HasSubstr(words)));
    must(import(source, "task"));
    EXPECT_THAT(problems(), IsEmpty());
  }
}

TEST_F(Store, ALooseLayerGoesWhereItIsToldAndNoFurther) {
  const auto place = [&](const Items& items, const std::string& at) {
    return import_into(*store_,
                       {.source = save(tar(items)), .name = cat("l", ++counter_), .at = at});
  };
  EXPECT_EQ(listing(mount_image(place({file("/f", "1"), hard("g", "f")}, "/opt//./x/"))),
            (Listing{{"opt", "folder"}, {"opt/x", "folder"}, {"opt/x/f", "1"}, {"opt/x/g", "1"}}));
  EXPECT_THAT(place({file("a/../../f")}, "/opt"), FailsWith(invalid_request, "outside"));
  for (const char* at : {"opt", "/opt/../etc", "/proc", "/dev/x"}) {
    EXPECT_THAT(place({file("f")}, at), FailsWith(invalid_request, "")) << at;
  }
}

}  // namespace
}  // namespace dsec::image::test
