#include "os/tree.h"

#include <gtest/gtest.h>
#include <sys/stat.h>

#include "os/counters.h"
#include "os/file.h"

namespace dsec {
namespace {

class Tree : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NE(mkdtemp(path.data()), nullptr);
    root = open_directory(AT_FDCWD, path).value();
    tree = ensure_directory(root.get(), "tree", 0700).value();
  }

  void TearDown() override { EXPECT_TRUE(remove_tree(AT_FDCWD, path)); }

  bool exists(const char* name) const { return faccessat(root.get(), name, F_OK, 0) == 0; }

  std::string path = "/var/tmp/dsec-tree-XXXXXX";
  Fd root;
  Fd tree;
};

TEST_F(Tree, IsRemovedFromFarBeyondThePathLimit) {
  for (int depth = 0; depth < 3000; ++depth) {
    tree = ensure_directory(tree.get(), "deeper", 0700).value();
  }
  EXPECT_GE(measure_tree(root.get(), "tree").value(), 3000 * kInodeCost);
  EXPECT_TRUE(remove_tree(root.get(), "tree"));
  EXPECT_FALSE(exists("tree"));
}

TEST_F(Tree, LinksAreNotFollowed) {
  ASSERT_TRUE(make_directories(root.get(), "outside", 0700));
  ASSERT_TRUE(replace_file(root.get(), "outside/canary", std::string(kMiB, 'x'), 0600));
  ASSERT_EQ(symlinkat("../outside", tree.get(), "link"), 0);
  EXPECT_LT(measure_tree(root.get(), "tree").value(), kMiB);
  EXPECT_TRUE(remove_tree(root.get(), "tree"));
  EXPECT_TRUE(exists("outside/canary"));
}

TEST_F(Tree, AFileWithTwoNamesCountsOnce) {
  ASSERT_TRUE(replace_file(tree.get(), "one", std::string(kMiB, 'x'), 0600));
  ASSERT_EQ(linkat(tree.get(), "one", tree.get(), "two", 0), 0);
  EXPECT_EQ(measure_tree(root.get(), "tree").value() / kMiB, 1);
}

TEST(Counters, MatchAWholeKeyAtTheStartOfALine) {
  constexpr std::string_view kText =
      "oom_kill_disable 1\nunder_oom_kill 2\noom_kill 3\nMem:   4 kB";
  EXPECT_EQ(counter_in(kText, "oom_kill"), 3);
  EXPECT_EQ(counter_in(kText, "Mem:"), 4);
  EXPECT_FALSE(counter_in(kText, "oom"));
}

}  // namespace
}  // namespace dsec
