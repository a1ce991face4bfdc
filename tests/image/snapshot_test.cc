// What a snapshot keeps of a sandbox's changes, and what it leaves out.
#include "image/snapshot.h"

#include "image/attributes.h"
#include "image/compose.h"
#include "image/glob_set.h"
#include "workbench.h"

namespace dsec::image::test {
namespace {

using testing::HasSubstr;
using testing::Not;

class Snapshot : public Workbench {
 protected:
  Result<Layer> pack(const Sandbox& sandbox, const Omissions& omissions = {},
                     uint32_t first_id = 0) {
    const Fd upper = must(open_directory(AT_FDCWD, sandbox.upper));
    const Fd merged = must(open_directory(AT_FDCWD, sandbox.root));
    unlinkat(scratch_.get(), "layer.draft", 0);
    return pack_changes({upper.get(), merged.get(), first_id, sandbox.layers}, omissions, open_,
                        scratch_.get(), meter_);
  }

  // The root of a sandbox made from the snapshot.
  std::string after(const Items& image, const std::string& script, const Omissions& omit = {}) {
    const Sandbox sandbox = start(build({image}));
    run(sandbox.root, script);
    layer_ = must(pack(sandbox, omit));
    return view(plus(sandbox.layers, layer_));
  }

  Layer layer_;
};

TEST_F(Snapshot, ARenamedFolderKeepsItsContentAndItsHardLinks) {
  const std::string root = after({file("old/a", "a"), hard("old/b", "old/a"), file("old/c", "c")},
                                 "ln old/c outside; mkdir new; mv old new/name");
  EXPECT_EQ(run(root, "ls; cat new/name/*"), "new\noutside\naac");
  EXPECT_TRUE(same_inode(root + "/new/name/a", root + "/new/name/b"));
  EXPECT_TRUE(same_inode(root + "/new/name/c", root + "/outside"));
}

TEST_F(Snapshot, ASocketOrDeviceDeletesWhatItReplaced) {
  const Sandbox sandbox = start(build({{file("socket"), file("device")}}));
  run(sandbox.root, "rm socket device; mkdir d; mknod device c 1 3; touch .wh.plain");
  ASSERT_EQ(mknod((sandbox.root + "/socket").c_str(), S_IFSOCK, 0), 0);
  ASSERT_EQ(mknod((sandbox.root + "/d/socket").c_str(), S_IFSOCK, 0), 0);
  EXPECT_EQ(listing(view(plus(sandbox.layers, must(pack(sandbox))))),
            (Listing{{".wh.plain", ""}, {"d", "folder"}}));
}

TEST_F(Snapshot, DeletingAFileOfTheSkeletonLeavesNoBrokenEntry) {
  Sandbox sandbox = start(build({{file("a")}, {file("etc/hosts")}}));
  run(sandbox.root, "rm etc/hosts");
  sandbox.layers.pop_back();
  EXPECT_EQ(listing(mounted(must(pack(sandbox)))), (Listing{{"etc", "folder"}}));
}

TEST_F(Snapshot, OwnersAclsAndCapabilitiesAreShiftedBack) {
  const auto acl = [](uint32_t id) {
    return encode_acl({{1, 6, ~0U}, {2, 4, id}, {4, 4, ~0U}, {0x10, 4, ~0U}, {0x20, 0, ~0U}});
  };
  const auto words = [](std::vector<uint32_t> list) {
    return std::string(reinterpret_cast<const char*>(list.data()), list.size() * 4);
  };
  const Sandbox sandbox = start(build({{}}));
  const auto set = [&](const char* file, const char* name, const std::string& value) {
    const std::string path = cat(sandbox.root, '/', file);
    ASSERT_EQ(setxattr(path.c_str(), name, value.data(), value.size(), 0), 0) << file;
  };
  run(sandbox.root, "touch ours nested host; chown 201000:200005 ours nested");
  set("ours", kAccessAcl, acl(200'033));
  set("ours", kCapability, words({0x03000001, 1 << 13, 0, 0, 0, 200'000}));
  set("nested", kCapability, words({0x03000001, 1 << 13, 0, 0, 0, 201'000}));
  const std::string root = mounted(must(pack(sandbox, {}, 200'000)));
  EXPECT_EQ(run(root, "stat -c %u:%g ours host"), "1000:5\n65534:65534\n");
  EXPECT_EQ(xattr_of(root + "/ours", kAccessAcl), acl(33));
  EXPECT_EQ(xattr_of(root + "/ours", kCapability), words({0x02000001, 1 << 13, 0, 0, 0}));
  EXPECT_EQ(xattr_of(root + "/nested", kCapability), "absent");
}

TEST_F(Snapshot, HolesTakeNoRoom) {
  const std::string root = after({}, "truncate -s 20G big; echo end >>big");
  EXPECT_LT(layer_.size_bytes, 2 * kMiB);
  EXPECT_EQ(run(root, "tail -c 4 big; stat -c %s big"), "end\n21474836484\n");
}

TEST_F(Snapshot, WhatIsTooDeepOrTooBigIsRefusedUnlessLeftOut) {
  const Sandbox sandbox = start(build({{}}));
  run(sandbox.root, "mkdir -p $(printf 'd/%.0s' $(seq 1000)); truncate -s 2T huge");
  EXPECT_THAT(pack(sandbox), FailsWith(Code::too_large, "levels deep"));
  EXPECT_THAT(pack(sandbox, {.paths = {"/d"}}), FailsWith(Code::too_large, "\"/huge\""));
  EXPECT_TRUE(pack(sandbox, {.paths = {"/d", "/huge"}}));
}

TEST_F(Snapshot, TracesAreLeftOutAndTheirFoldersStay) {
  const Items image{file("var/log/dpkg.log", "old"), folder("root")};
  const std::string script =
      "mkdir -p var/log/app srv/.history; ln -s /dev/stdout var/log/out; echo kept >srv/.history/x;"
      "for f in var/log/dpkg.log var/log/app/1 root/.bash_history srv/.python_history; do"
      "  echo SECRET >>$f; done";
  const std::string root = after(image, script);
  EXPECT_EQ(run(root, "find . ! -type d | sort; cat var/log/dpkg.log; ls var/log/app"),
            "./srv/.history/x\n./var/log/dpkg.log\n./var/log/out\nold");
  EXPECT_THAT(bytes_of(layer_), Not(HasSubstr("SECRET")));
  EXPECT_EQ(run(after(image, script, {.traces = false}), "grep -rl SECRET . | wc -l"), "4\n");
}

TEST_F(Snapshot, UnderAWildcardOnlyDeletionsCount) {
  const std::string root =
      after({file("t/edited", "old"), file("t/removed"), file("t/remade/x"), file("t/retyped/x")},
            "cd t; echo SECRET | tee edited added; chmod 700 .; rm -r removed remade retyped;"
            "mkdir remade SECRET; echo SECRET | tee remade/y retyped",
            {.paths = {"//[t]/./"}});
  EXPECT_EQ(listing(root), (Listing{{"t", "folder"}, {"t/edited", "old"}}));
  EXPECT_EQ(status_of(root + "/t").st_mode, S_IFDIR | 0755);
  EXPECT_THAT(bytes_of(layer_), Not(HasSubstr("SECRET")));
}

TEST_F(Snapshot, APlainPathAndAnEmptiedHistoryGoEvenIfTheImageHasThem) {
  const std::string root =
      after({file("usr/lib/key/a"), file("usr/lib/kept"), file("edited", "old"),
             symbolic("lib", "usr/lib"), file(".bash_history", "old")},
            "echo new >edited; : >.bash_history",
            {.paths = {"/lib/key", "/edited", "/usr/none/x", "/usr/none"}});
  EXPECT_EQ(run(root, "find . ! -type d -o -name key | sort"), "./lib\n./usr/lib/kept\n");
}

TEST_F(Snapshot, AMatchInARenamedFolderIsDroppedAndAKeptLinkKeepsItsFile) {
  const std::string root =
      after({file("old/answer", "SECRET"), file("old/task", "task")},
            "mv old new; echo both >a.key; ln a.key z", {.paths = {"/new/answer", "/**.key"}});
  EXPECT_EQ(listing(root), (Listing{{"new", "folder"}, {"new/task", "task"}, {"z", "both\n"}}));
  EXPECT_THAT(bytes_of(layer_), Not(HasSubstr("SECRET")));
}

TEST_F(Snapshot, NamedPathsPassThroughLinks) {
  const std::string root =
      after({folder("usr/lib"), symbolic("lib", "usr/lib"), symbolic("loop", "loop")},
            "mkdir -p home/me data; ln -s /../data home/me/work; touch lib/x lib/y data/k data/l",
            {.paths = {"/lib/x", "/home/*/w?rk/k", "/loop/x"}});
  EXPECT_EQ(run(root, "find . -type f | sort"), "./data/l\n./usr/lib/y\n");
}

TEST_F(Snapshot, TheFolderLayerIsTakenIn) {
  const Layer image = build({{folder("tmp", 01777), folder("gone", 0700)}})[0];
  const Layer loose = build({{file("tmp/x"), file("gone/x")}})[0];
  const auto folders = must(make_folder_layer({{image}, {loose, "kit"}}, open_, scratch_.get()));
  const Sandbox sandbox = start({image, loose, folders.value()});
  run(sandbox.root, "rm -r gone");
  const Fd upper = must(open_directory(AT_FDCWD, sandbox.upper));
  const Fd merged = must(open_directory(AT_FDCWD, sandbox.root));
  const Layer layer = must(pack_changes({upper.get(), merged.get(), 0, {image, loose}, folders}, {},
                                        open_, scratch_.get(), meter_));
  EXPECT_EQ(run(view({image, loose, layer}), "stat -c '%n %a' *"), "tmp 1777\n");
}

TEST_F(Snapshot, LittleOfALargeImageIsRead) {
  const Sandbox sandbox = start(build({many_files("usr")}));
  run(sandbox.root, "rm usr/150/file-15050");
  const Layer layer = must(pack(sandbox));
  EXPECT_LT(bytes_read_, sandbox.layers[0].size_bytes / 10);
  EXPECT_EQ(listing(view(plus(sandbox.layers, layer)) + "/usr/150").size(), 99);
}

TEST_F(Snapshot, ALayerThatCannotBeReadIsTheStoresFault) {
  const Sandbox sandbox = start(build({{file("d/f", noise(100'000))}}));
  run(sandbox.root, "mv d e; ls -l e");
  // The metadata, at the end, stays cached.
  shell("truncate -s 8192 " + file_of(sandbox.layers[0]));
  Sandbox without_below = sandbox;
  without_below.layers.clear();
  EXPECT_THAT(pack(without_below), FailsWith(Code::store_unavailable, "\"/e/f\""));
}

bool glob_matches(const std::string& glob, std::string_view path) {
  GlobSet globs;
  globs.add("", glob);
  GlobSet::State state = globs.at_root();
  for (const auto name : split(path.substr(1), '/')) {
    state = globs.enter(state, name);
  }
  return globs.matches(state);
}

TEST(Globs, MatchAsDocumented) {
  const std::tuple<const char*, const char*, bool> cases[] = {
      {"/a/*", "/a/.b", true},      {"/a/*", "/a/b/c", false},
      {"/a/**/c", "/a/c", true},    {"/a/**/c", "/a/b/b/c", true},
      {"/a/**/c", "/a/bc", false},  {"/a/**", "/a", false},
      {"/**/**/c", "/c", true},     {"/**.o", "/a/b.o", true},
      {"/a?b", "/a/b", false},      {"/?", "/é", true},
      {"/??", "/é", false},         {"/[a-c]x", "/bx", true},
      {"/[!a-c]x", "/bx", false},   {"/[!a-c]x", "/dx", true},
      {"/[id]/*", "/[id]/x", true}, {"/[]a]", "/]", true},
      {"/a[", "/a[", true},         {"/a\\b", "/a\\b", true},
      {"/[a/b]", "/[a/b]", true},   {"/[abc", "/[abc", true},
      {"/a**/b", "/ab", false},
  };
  for (const auto& [glob, path, expected] : cases) {
    EXPECT_EQ(glob_matches(glob, path), expected) << glob << " on " << path;
  }
  // Backtracking would never finish this.
  std::string stars = "/";
  for (int count = 0; count < 100; ++count) {
    stars += "*a";
  }
  EXPECT_FALSE(glob_matches(stars + "b", "/" + std::string(255, 'a')));
}

TEST(Globs, TheFirstBadOneIsNamed) {
  EXPECT_THAT(check_globs({"/good", "bad", "worse"}), FailsWith(Code::invalid_request, "\"bad\""));
  for (const std::string& glob :
       {cat("/./"), cat("/a/../b"), cat("/a", '\0'), cat(""), "/" + std::string(1024, 'a')}) {
    EXPECT_THAT(check_globs({glob}), FailsWith(Code::invalid_request, "leave out"));
  }
  EXPECT_TRUE(check_globs({256, "/a"}));
  EXPECT_THAT(check_globs({257, "/a"}), FailsWith(Code::invalid_request, "256"));
}

}  // namespace
}  // namespace dsec::image::test
