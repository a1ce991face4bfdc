// What overlayfs shows of an image's layers together.
#include <rapidcheck.h>

#include "fixture.h"

namespace dsec::image::test {
namespace {

using Stacking = StoreTest;

TEST_F(Stacking, WhiteoutsHideFilesAndFolders) {
  EXPECT_EQ(listing(mount_layers({{file("a"), file("d/x"), file("e/x"), file("e/y", "stays")},
                                  {file(".wh.a"), file(".wh.d"), file("e/.wh.x")}})),
            (Listing{{"e", "folder"}, {"e/y", "stays"}}));
}

TEST_F(Stacking, AWhiteoutOfNothingLeavesNoBrokenEntry) {
  EXPECT_EQ(listing(mount_layers({{folder("new"), file("new/.wh.never")}})),
            (Listing{{"new", "folder"}}));
}

TEST_F(Stacking, WhiteoutsInARemovedOrReplacedFolderAreIgnored) {
  EXPECT_EQ(
      listing(mount_layers({{file("a/x"), file("b/x")},
                            {file(".wh.a"), file("a/.wh.x"), file("b", "b"), file("b/.wh.x")}})),
      (Listing{{"b", "b"}}));
}

TEST_F(Stacking, AnOpaqueFolderKeepsOnlyItsOwnLayersEntries) {
  EXPECT_EQ(listing(mount_layers({{file("d/old"), file("d/sub/old")},
                                  {file("d/sub/early"), file("d/.wh..wh..opq"), file("d/late")}})),
            (Listing{{"d", "folder"}, {"d/late", ""}, {"d/sub", "folder"}, {"d/sub/early", ""}}));
}

TEST_F(Stacking, AnOpaqueRootHidesEveryLowerLayer) {
  EXPECT_EQ(
      listing(mount_layers({{file("a"), file("d/old")}, {file("d/new"), file(".wh..wh..opq")}})),
      (Listing{{"d", "folder"}, {"d/new", ""}}));
}

TEST_F(Stacking, AWhiteoutSparesItsOwnLayerInEitherOrder) {
  const Items lower{file("d/old"), file("f", "old")};
  Items upper{file(".wh.d"), file(".wh.f"), file("d/new"), file("f", "new")};
  const Listing expected{{"d", "folder"}, {"d/new", ""}, {"f", "new"}};
  EXPECT_EQ(listing(mount_layers({lower, upper})), expected);
  std::ranges::reverse(upper);
  EXPECT_EQ(listing(mount_layers({lower, upper})), expected);
}

TEST_F(Stacking, UnlistedParentsKeepWhatLowerLayersGaveThem) {
  const std::string root = mount_layers({
      {folder("tmp", 01777), folder("home/me", 0700).with("uid", "1000").xattr("user.a", "b")},
      {file("unrelated")},
      {file("tmp/x"), file("home/me/deep/x")},
  });
  EXPECT_EQ(shell(cat("cd ", root, "; stat -c '%a %u' tmp home/me home/me/deep")),
            "1777 0\n700 1000\n755 0\n");
  EXPECT_EQ(xattr_of(root + "/home/me", "user.a"), "b");
}

TEST_F(Stacking, EntriesUnderALinkedParentLandAtItsTarget) {
  EXPECT_EQ(
      listing(mount_layers({{file("usr/bin/sh"), file("usr/bin/old"), symbolic("bin", "usr/bin")},
                            {file("bin/new"), file("bin/.wh.old")}})),
      (Listing{{"bin", "-> usr/bin"},
               {"usr", "folder"},
               {"usr/bin", "folder"},
               {"usr/bin/new", ""},
               {"usr/bin/sh", ""}}));
}

TEST_F(Stacking, AListedFolderReplacesALink) {
  EXPECT_EQ(
      listing(mount_layers({{file("real/a"), symbolic("d", "real")}, {folder("d"), file("d/b")}})),
      (Listing{{"d", "folder"}, {"d/b", ""}, {"real", "folder"}, {"real/a", ""}}));
}

TEST_F(Stacking, AHardLinkReachesIntoLowerLayers) {
  const std::string dense = noise(200'000);
  const std::string sparse = std::string(200'000, '\0') + "tail";
  const std::string root = mount_layers({
      {file("lib/dense", dense, 0755)},
      {file("sparse", sparse)},
      {hard("a", "lib/dense"), hard("b", "lib/dense"), hard("c", "sparse")},
      {hard("d", "c")},
  });
  Listing found = listing(root);
  EXPECT_TRUE(found["a"] == dense && found["lib/dense"] == dense);
  EXPECT_TRUE(found["d"] == sparse);
  EXPECT_EQ(status_of(root + "/a").st_ino, status_of(root + "/lib/dense").st_ino);
  EXPECT_EQ(status_of(root + "/b").st_nlink, 3);
  EXPECT_EQ(status_of(root + "/b").st_mode, S_IFREG | 0755);
}

TEST_F(Stacking, OneHundredAndTwentyEightLayersStack) {
  std::vector<Items> layers;
  Listing expected{{"top", "127"}};
  for (int index = 0; index < 128; ++index) {
    layers.push_back({file(cat(index)), file("top", cat(index))});
    expected[cat(index)] = "";
  }
  EXPECT_EQ(listing(mount_layers(layers)), expected);
}

// The OCI rules, as plainly as they can be put: whiteouts first, then entries in order.
void apply_to_model(const Items& layer, Listing& tree) {
  const auto erase_below = [&](const std::string& prefix) {
    std::erase_if(tree, [&](const auto& entry) { return entry.first.starts_with(prefix); });
  };
  for (const Item& item : layer) {
    const size_t mark = item.path.find(".wh.");
    if (item.path.ends_with(".opq")) {
      erase_below(item.path.substr(0, mark));
    } else if (mark != std::string::npos) {
      erase_below(item.path.substr(0, mark) + item.path.substr(mark + 4));
    }
  }
  for (const Item& item : layer) {
    if (item.type == '5') {
      tree[item.path] = "folder";
    } else if (item.path.find(".wh.") == std::string::npos) {
      erase_below(item.path);
      tree[item.path] = item.content;
    }
  }
}

// Names have one letter, so a path is a prefix of only what is under it.
Items random_layer() {
  Items layer;
  for (int count = *rc::gen::inRange(0, 12); count > 0; --count) {
    std::string parent;
    for (int depth = *rc::gen::inRange(0, 3); depth > 0; --depth) {
      parent += *rc::gen::element('a', 'b');
      layer.push_back(folder(parent));
      parent += '/';
    }
    const char name = *rc::gen::element('a', 'b', 'c');
    layer.push_back(*rc::gen::element(file(parent + name, cat(count)), folder(parent + name),
                                      file(cat(parent, ".wh.", name)),
                                      file(parent + ".wh..wh..opq")));
  }
  return layer;
}

TEST_F(Stacking, RandomLayersShowWhatUnpackingThemWould) {
  EXPECT_TRUE(rc::check([this] {
    std::vector<Items> layers(*rc::gen::inRange(1, 5));
    Listing model;
    for (Items& layer : layers) {
      layer = random_layer();
      apply_to_model(layer, model);
    }
    const std::string root = mount_layers(layers);
    RC_ASSERT(listing(root) == model);
  }));
}

}  // namespace
}  // namespace dsec::image::test
