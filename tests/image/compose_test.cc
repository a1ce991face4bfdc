// Stacking loose layers, squashing, and what other tools make of an export.
#include "image/compose.h"

#include "image/oci_export.h"
#include "image/tar_header.h"
#include "workbench.h"

namespace dsec::image::test {
namespace {

using testing::HasSubstr;
using testing::Not;

class FolderLayer : public Workbench {
 protected:
  void add_image(const std::vector<Items>& layers) {
    for (const Layer& layer : build(layers)) {
      stack_.push_back({layer});
    }
  }

  void add_loose(const Items& items) { stack_.push_back({build({items})[0], "kit"}); }

  Result<std::optional<Layer>> make() { return make_folder_layer(stack_, open_, scratch_.get()); }

  std::string mended_root() {
    Layers layers;
    for (const StackedLayer& stacked : stack_) {
      layers.push_back(stacked.layer);
    }
    const auto folders = must(make());
    return view(folders ? plus(layers, *folders) : layers);
  }

  std::vector<StackedLayer> stack_;
};

TEST_F(FolderLayer, GivesFoldersBackTheirModeOwnerAndXattrs) {
  add_image({{folder("tmp", 01777), folder("home/me").with("uid", "1000"),
              folder("x").xattr("user.a", "b")}});
  add_loose({file("tmp/f"), file("home/me/f"), file("x/f"), folder("new", 0700)});
  const std::string root = mended_root();
  EXPECT_EQ(run(root, "stat -c '%a %u' tmp home/me new; ls tmp"), "1777 0\n755 1000\n700 0\nf\n");
  EXPECT_EQ(xattr_of(root + "/x", "user.a"), "b");
  EXPECT_EQ(must(make())->digest, must(make())->digest);
}

TEST_F(FolderLayer, IsNotMadeForTimesAlone) {
  add_image({{folder("opt").with("mtime", "5")}});
  add_loose({folder("opt").with("mtime", "6"), file("opt/f")});
  EXPECT_FALSE(must(make()));
}

TEST_F(FolderLayer, TheFirstLooseLayerToMakeAFolderDecidesUnlessAnImageLayerFollows) {
  add_image({{file("f")}});
  add_loose({folder("a", 0700), folder("b", 0700)});
  add_image({{folder("b", 0750)}});
  add_loose({folder("a", 0711), folder("b", 0711)});
  EXPECT_EQ(run(mended_root(), "stat -c %a a b"), "700\n750\n");
}

TEST_F(FolderLayer, WhatTheImageRemovedHasNoSay) {
  add_image({{folder("gone", 0700), folder("o/sub", 0700), symbolic("link", "o")},
             {file(".wh.gone"), file("o/.wh..wh..opq"), file(".wh.link")}});
  add_loose({folder("gone"), folder("o/sub"), folder("link")});
  EXPECT_FALSE(must(make()));
}

TEST_F(FolderLayer, AFolderThatWouldHideALinkToAFolderIsRefused) {
  add_image({{folder("usr/lib"), symbolic("lib", "usr/lib")}});
  add_loose({file("lib/x")});
  EXPECT_THAT(make(), FailsWith(Code::invalid_request,
                                R"(layer "kit" has the folder "/lib", which would hide a symbolic )"
                                R"(link to "usr/lib" below it; move that folder to "/usr/lib", )"
                                R"(or import the layer with --at "/usr")"));
}

TEST_F(FolderLayer, AFolderReplacesAFileOrALinkThatLeadsToNoFolder) {
  add_image({{file("a"), symbolic("b", "nowhere"), symbolic("c", "a"), symbolic("d", "d")}});
  add_loose({file("a/x"), file("b/x"), file("c/x"), file("d/x")});
  EXPECT_EQ(run(mended_root(), "echo */x"), "a/x b/x c/x d/x\n");
}

TEST_F(FolderLayer, ReadsLittleOfLargeLayers) {
  add_image({many_files("usr"), {folder("tmp", 01777)}});
  add_loose(many_files("tmp/kit"));
  EXPECT_TRUE(must(make()));
  EXPECT_LT(bytes_read_, stack_[0].layer.size_bytes / 10);
}

using Squash = Workbench;

TEST_F(Squash, DropsHiddenDataAndIdleWhiteoutsAndKeepsHoles) {
  const Layers layers =
      build({{file("old")},
             {file("new/temp", "HIDDEN"), file("sparse", std::string(kMiB, '\0'))},
             {file("new/.wh.temp"), file(".wh.old")}});
  const Layer one =
      must(squash({layers[0]}, {layers[1], layers[2]}, open_, scratch_.get(), meter_));
  EXPECT_EQ(run(mounted(one), "find . -mindepth 1 -printf '%P %y\\n' | sort; wc -c <sparse"),
            "new d\nold c\nsparse f\n1048576\n");
  EXPECT_THAT(bytes_of(one), Not(HasSubstr("HIDDEN")));
  EXPECT_LT(one.size_bytes, 64 * kKiB);
}

class Export : public Workbench {
 protected:
  Result<> write(const Layers& layers, const std::string& name = "team/task:1") {
    folder_ = new_folder();
    const Fd archive = must(open_at(AT_FDCWD, folder_ + "/out.tar", O_RDWR | O_CREAT, 0600));
    const Image image{
        .name = name, .layers = layers, .env = {"A=b"}, .workdir = "/work", .user = "me"};
    return write_oci_archive(image, open_, archive.get(), meter_);
  }

  std::string folder_;
};

TEST_F(Export, SkopeoReadsItAsEitherKindOfArchive) {
  const Layers layers = build({{file("a", "a")}, {file("b", std::string(200'000, '\0'))}});
  succeed(write(plus(layers, layers[0])));
  const std::string skopeo = "skopeo --insecure-policy --tmpdir . ";
  for (const char* source :
       {"oci-archive:out.tar:team/task:1", "docker-archive:out.tar:team/task:1"}) {
    const auto config = boost::json::parse(run(folder_, cat(skopeo, "inspect --config ", source)));
    EXPECT_EQ(config.at("config"),
              boost::json::parse(R"({"Env":["A=b"],"WorkingDir":"/work","User":"me"})"));
    EXPECT_EQ(config.at("rootfs").at("diff_ids").as_array().size(), 3);
    run(folder_, cat(skopeo, "copy ", source, " dir:copy"));
  }
}

TEST_F(Export, BuildahUnpacksTheSameFiles) {
  const Layers layers = build(
      {{file("gone/x"), file("emptied/x"), file("\xff" + std::string(200, 'n'), "long", 04755),
        file("a", "a").with("mtime", "5.000000007").with("uid", "7").xattr("user.a", "b")},
       {file(".wh.gone"), file("emptied/.wh..wh..opq"), hard("b", "a"), symbolic("s", "a"),
        file("sparse", std::string(200'000, '\0') + "x")}});
  succeed(write(layers));
  const std::string buildah = cat("TMPDIR=$PWD buildah --root ", folder_, "/storage --runroot ",
                                  folder_, "/run --storage-driver vfs ");
  const std::string root(
      trim(run(folder_, cat(buildah, "mount $(", buildah, "from --quiet oci-archive:out.tar)"))));
  EXPECT_EQ(full_listing(root), full_listing(view(layers)));
  EXPECT_TRUE(same_inode(root + "/a", root + "/b"));
}

TEST_F(Export, ASizeOverEightGiBFitsOneHeaderBlock) {
  const std::string folder = new_folder();
  const std::string header = tar_header("big", {.mode = S_IFREG | 0644, .size = 9 * kGiB});
  EXPECT_EQ(header.size(), kTarBlock);
  std::ofstream(folder + "/t") << header;
  EXPECT_THAT(run(folder, "truncate -s 10G t; tar tvf t"), HasSubstr(cat(9 * kGiB)));
}

TEST_F(Export, ANameThatDockerWouldRefuseGivesNoTag) {
  const Layers layers = build({{}});
  const std::pair<const char*, const char*> cases[] = {
      {"task", R"(["docker.io/library/task:latest"])"},
      {"host.example:5000/a__b/c--d:V1", R"(["host.example:5000/a__b/c--d:V1"])"},
      {"Task", "[]"},
      {"a+b", "[]"},
      {"a..b", "[]"},
      {"a/", "[]"},
      {"a:", "[]"},
  };
  for (const auto& [name, tags] : cases) {
    succeed(write(layers, name));
    EXPECT_THAT(run(folder_, "tar xOf out.tar manifest.json"), HasSubstr(cat("Tags\":", tags)));
  }
}

TEST_F(Export, AFileNamedLikeAWhiteoutIsRefused) {
  EXPECT_THAT(write(build({{file("d/.wh.x")}}, Whiteouts::plain_names)),
              FailsWith(Code::invalid_request, "\"/d/.wh.x\" cannot be exported"));
}

TEST_F(Export, SmallFilesAreReadInLargePieces) {
  Items items;
  for (unsigned index = 3000; index > 0; --index) {
    items.push_back(file(cat(index % 7, '/', index), noise(100, index)));
  }
  succeed(write(build({items})));
  EXPECT_LE(reads_, 5);
}

}  // namespace
}  // namespace dsec::image::test
