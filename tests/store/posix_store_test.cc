#include <sys/mman.h>
#include <sys/stat.h>

#include "fixture.h"
#include "os/file.h"
#include "store/check/trial_tools.h"

namespace dsec::store {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class FolderStore : public testing::Test {
 protected:
  void SetUp() override { ASSERT_TRUE(store->prepare()); }

  struct stat stat_of(const std::string& key) const {
    struct stat status{};
    EXPECT_EQ(stat(cat(root, '/', key).c_str(), &status), 0) << key;
    return status;
  }

  TemporaryFolder folder;
  std::string root = folder / "store";
  std::unique_ptr<ObjectStore> store = ObjectStore::open({.location = root}, "node.1").value();
};

TEST_F(FolderStore, AMissingObjectIsNotFound) {
  ASSERT_TRUE(store->put("a/b", "x"));
  for (const char* key : {"c", "c/d/e", "a/c", "a", "a/b/c"}) {
    EXPECT_EQ(error_of(store->get(key, 10)).code, Code::not_found) << key;
    EXPECT_EQ(error_of(store->status(key)).code, Code::not_found) << key;
    EXPECT_EQ(error_of(store->open_reader(key)).code, Code::not_found) << key;
    EXPECT_TRUE(store->remove(key)) << key;
  }
  EXPECT_EQ(store->get("a/b", 10), "x");
}

TEST_F(FolderStore, AMissingRootIsAnOutageThatEndsWhenItIsBack) {
  ASSERT_TRUE(store->put("a/b", "x"));
  fs::rename(root, folder / "away");
  for (const Error& error :
       {error_of(store->get("a/b", 10)), error_of(store->list("")), error_of(store->list("a/")),
        error_of(store->put("a/b", "y")), error_of(store->put_new("c", "y")),
        error_of(store->remove("a/b")), error_of(store->discard_unfinished(true))}) {
    EXPECT_EQ(error.code, Code::store_unavailable);
    EXPECT_THAT(error.message, HasSubstr(root));
  }
  EXPECT_FALSE(fs::exists(root));
  fs::copy(folder / "away", root, fs::copy_options::recursive);
  fs::remove_all(folder / "away");
  EXPECT_EQ(store->get("a/b", 10), "x");
}

TEST_F(FolderStore, PrepareMakesNoFolderAboveItsOwn) {
  const auto deep = ObjectStore::open({.location = folder / "mount/store"}, "node").value();
  EXPECT_EQ(error_of(deep->prepare()).code, Code::store_unavailable);
  EXPECT_FALSE(fs::exists(folder / "mount"));
}

TEST_F(FolderStore, KeysCannotLeaveTheStoreOrEnterItsDrafts) {
  for (const char* key : {"", "../x", "a/../../x", "/x", "a//b", "a/", "a b", "tmp/x", "tmp"}) {
    EXPECT_EQ(error_of(store->put(key, "x")).code, Code::internal) << key;
  }
  for (const char* prefix : {"../", "/", "/a", "a//"}) {
    EXPECT_FALSE(store->list(prefix)) << prefix;
  }
  EXPECT_TRUE(fs::is_empty(root));
}

TEST_F(FolderStore, AListingHasTheKeysThatStartWithThePrefix) {
  for (const char* key : {"n/ab.2", "n/ab.1", "n/ab/x/y", "n/abc", "n/b", "n-2", "tmp2"}) {
    ASSERT_TRUE(store->put(key, ""));
  }
  folder.write("store/tmp/other.123", "");
  folder.write("store/n/.nfs0001", "");
  EXPECT_THAT(store->list("n/ab.").value(), ElementsAre("n/ab.1", "n/ab.2"));
  EXPECT_THAT(store->list("n/ab").value(), ElementsAre("n/ab.1", "n/ab.2", "n/ab/x/y", "n/abc"));
  EXPECT_THAT(store->list("").value(),
              ElementsAre("n-2", "n/ab.1", "n/ab.2", "n/ab/x/y", "n/abc", "n/b", "tmp2"));
  for (const char* prefix : {"none/", "none/a/b", "n/b/", "tmp/"}) {
    EXPECT_THAT(store->list(prefix).value(), IsEmpty()) << prefix;
  }
}

TEST_F(FolderStore, GetRefusesMoreThanItsLimit) {
  ASSERT_TRUE(store->put("a", "12345"));
  EXPECT_EQ(store->get("a", 5), "12345");
  EXPECT_EQ(error_of(store->get("a", 4)).code, Code::store_unavailable);
}

TEST_F(FolderStore, PutNewSucceedsOnlyForTheBytesThatAreThere) {
  EXPECT_EQ(store->put_new("a/b", "one"), true);
  EXPECT_EQ(store->put_new("a/b", "one"), true);
  for (const char* other : {"two", "on", "one more"}) {
    EXPECT_EQ(store->put_new("a/b", other), false) << other;
  }
  EXPECT_EQ(store->get("a/b", 10), "one");
  EXPECT_TRUE(fs::is_empty(root + "/tmp"));
}

TEST_F(FolderStore, AFileOnTheSameFileSystemIsLinkedAndDatedNow) {
  const Fd file = open_at(AT_FDCWD, folder / "", O_TMPFILE | O_RDWR, 0644).value();
  ASSERT_TRUE(write_all(file.get(), "bytes"));
  const timespec long_ago[] = {{1000, 0}, {1000, 0}};
  ASSERT_EQ(futimens(file.get(), long_ago), 0);
  ASSERT_TRUE(store->put_file("a", file.get(), nullptr));
  ASSERT_TRUE(store->put_file("a", file.get(), nullptr));
  struct stat source{};
  ASSERT_EQ(fstat(file.get(), &source), 0);
  EXPECT_EQ(stat_of("a").st_ino, source.st_ino);
  EXPECT_EQ(stat_of("a").st_mode & ALLPERMS, 0600);
  EXPECT_GT(store->status("a").value().modified_at_ms, unix_millis() - 600000);
  EXPECT_TRUE(fs::is_empty(root + "/tmp"));
}

TEST_F(FolderStore, ACopyReportsItsBytesAndCanBeStopped) {
  const Fd file(memfd_create("source", MFD_CLOEXEC));
  const std::string bytes = noise(5 * kMiB, 1);
  ASSERT_TRUE(write_all(file.get(), bytes));
  uint64_t reported = 0;
  ASSERT_TRUE(store->put_file("a", file.get(), [&](uint64_t more) {
    reported += more;
    return ok();
  }));
  EXPECT_EQ(reported, bytes.size());
  EXPECT_TRUE(expect_bytes(*store, "a", bytes));

  const auto stop = [](uint64_t) -> Result<> { return fail(Code::request_timeout, "enough"); };
  EXPECT_EQ(error_of(store->put_file("b", file.get(), stop)).code, Code::request_timeout);
  EXPECT_TRUE(expect_missing(*store, "b"));
  EXPECT_TRUE(fs::is_empty(root + "/tmp"));
}

TEST_F(FolderStore, NewFilesAreAsOpenAsTheRoot) {
  ASSERT_TRUE(store->put("private/a", ""));
  EXPECT_EQ(stat_of("private").st_mode & ALLPERMS, 0700);
  EXPECT_EQ(stat_of("private/a").st_mode & ALLPERMS, 0600);

  ASSERT_EQ(chmod(root.c_str(), 02770), 0);
  fs::remove(root + "/tmp");
  ASSERT_TRUE(store->put("shared/deep/a", ""));
  EXPECT_EQ(stat_of("shared/deep").st_mode & ALLPERMS, 02770);
  EXPECT_EQ(stat_of("shared/deep/a").st_mode & ALLPERMS, 0660);
}

TEST_F(FolderStore, OnlyOldDraftsAndItsOwnAreDiscarded) {
  const std::string random(24, 'a');
  const std::string own = folder.write("store/tmp/node.1." + random, "");
  const std::string other = folder.write("store/tmp/node.1.2." + random, "");
  const std::string old = folder.write("store/tmp/gone." + random, "");
  const std::string strangers = folder.write("store/tmp/node.1.txt", "");
  fs::last_write_time(old, fs::last_write_time(old) - 25h);
  ASSERT_TRUE(store->discard_unfinished(false));
  EXPECT_FALSE(fs::exists(old));
  EXPECT_TRUE(fs::exists(own));
  ASSERT_TRUE(store->discard_unfinished(true));
  EXPECT_FALSE(fs::exists(own));
  EXPECT_TRUE(fs::exists(other));
  EXPECT_TRUE(fs::exists(strangers));
}

}  // namespace
}  // namespace dsec::store
