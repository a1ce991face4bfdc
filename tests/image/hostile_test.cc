// Archives that are corrupt, oversized, or meant to do harm.
#include <rapidcheck.h>

#include <filesystem>

#include "fixture.h"
#include "image/attributes.h"
#include "image/layer_tree.h"

namespace dsec::image::test {
namespace {

using Hostile = StoreTest;
using enum Code;

TEST_F(Hostile, NoEntryReachesTheHost) {
  const std::string outside = save_folder({file("canary", "safe")});
  const std::string climb = "../../../../../../../.." + outside;
  const std::string root = mount_layers({
      {file(outside + "/canary", "absolute"), symbolic("abs", outside), symbolic("up", climb)},
      {file("abs/one", "1"), file("up/two", "2"), hard("copy", "up/canary")},
      {file("up/.wh.canary")},
  });
  EXPECT_EQ(listing(root + outside), (Listing{{"one", "1"}, {"two", "2"}}));
  EXPECT_EQ(listing(root)["copy"], "absolute");

  EXPECT_THAT(import_layers({{file(climb + "/canary", "x")}}),
              FailsWith(invalid_request, "outside the image"));
  EXPECT_THAT(import_layers({{hard("x", climb + "/canary")}}),
              FailsWith(invalid_request, "outside the image"));
  EXPECT_THAT(import_layers({{hard("x", outside + "/canary")}}),
              FailsWith(invalid_request, "not a file in the image"));
  EXPECT_EQ(listing(outside), (Listing{{"canary", "safe"}}));
}

TEST_F(Hostile, AnImageCannotGiveOverlayfsOrders) {
  const auto image = import_layers({
      {file("d/lower"), file("victim", "alive"), file("secret/key")},
      {folder("d").xattr("trusted.overlay.opaque", "y").xattr("user.overlay.opaque", "y"),
       folder("r").xattr("trusted.overlay.redirect", "/secret").xattr("security.selinux", "x"),
       Item{.path = "victim", .type = '3'}, hard("twin", "victim"),
       Item{.path = "disk", .type = '4'}},
  });
  EXPECT_EQ(listing(mount_image(image)), (Listing{{"d", "folder"},
                                                  {"d/lower", ""},
                                                  {"r", "folder"},
                                                  {"secret", "folder"},
                                                  {"secret/key", ""},
                                                  {"victim", "alive"}}));
  const std::string upper = mount_layer(must(image)->layers[1]);
  EXPECT_EQ(xattr_of(upper + "/d", "user.overlay.opaque"), "absent");
  EXPECT_EQ(xattr_of(upper + "/r", "trusted.overlay.redirect"), "absent");
}

TEST_F(Hostile, SenselessEntriesAreNamed) {
  const std::pair<Items, const char*> cases[] = {
      {{symbolic("a", "b"), symbolic("b", "a"), file("a/x")}, R"("a/x": its folder is a loop)"},
      {{file("a"), file("a/x")}, R"("a" is not a folder)"},
      {{folder("a"), hard("b", "a")}, "not a file in the image"},
      {{hard("b", "/")}, "not a file in the image"},
      {{symbolic(".", "/")}, "the root must be a folder"},
      {{symbolic("a", std::string(4096, 'x'))}, "target must be"},
      {{file("a/.wh...")}, "names no file"},
      {{file(".wh.")}, "names no file"},
      {{file("a").xattr(kAccessAcl, "junkjunkjunk")}, "ACL is malformed"},
      {{file("a").xattr("security.capability", "junk")}, "capability is malformed"},
      {{file("a", "12").with("GNU.sparse.map", "9,2").with("GNU.sparse.size", "10")}, "corrupt"},
  };
  for (const auto& [items, words] : cases) {
    EXPECT_THAT(import_layers({items}), FailsWith(invalid_request, words));
  }
  EXPECT_THAT(stored("layers"), testing::IsEmpty());
}

TEST_F(Hostile, EachLimitIsExact) {
  std::string deep;
  for (size_t depth = 1; depth < kMaxDepth; ++depth) {
    deep += "d/";
  }
  EXPECT_EQ(listing(mount_layers({{file(deep + "f", "deep")}}))[deep + "f"], "deep");
  EXPECT_THAT(import_layers({{file(deep + "d/f")}}), FailsWith(too_large, "256 levels"));
  EXPECT_THAT(import_layers({{symbolic("l", deep), file("l/d/f")}}),
              FailsWith(too_large, "256 levels"));
  EXPECT_THAT(import_layers({{file(std::string(256, 'n'))}}), FailsWith(too_large, "255 bytes"));
  EXPECT_TRUE(import_layers({{file(std::string(4094, '/') + "f")}}));
  EXPECT_THAT(import_layers({{file(std::string(4095, '/') + "f")}}), FailsWith(too_large, "4095"));
  EXPECT_TRUE(import_layers({{file("f").xattr("user.a", std::string(65530, 'v'))}}));
  EXPECT_THAT(import_layers({{file("f").xattr("user.a", std::string(65531, 'v'))}}),
              FailsWith(too_large, "xattrs"));
  EXPECT_THAT(import_layers(std::vector<Items>(129)), FailsWith(too_large, "129 layers"));
  const Item vast = file("f").with("GNU.sparse.map", "0,0");
  EXPECT_THAT(import_layers({{vast.with("GNU.sparse.size", cat(kMaxFileBytes + 1))}}),
              FailsWith(too_large, "1024 GiB"));
  EXPECT_THAT(import(save(oci_archive({}, {{"pad", std::string(kMaxDocumentBytes, ' ')}}))),
              FailsWith(too_large, "longer than 4194304"));
}

TEST(Budget, CountsImpliedFoldersAndSpansLayers) {
  LayerTree tree({.entries = 4}, {});
  EXPECT_TRUE(tree.add({"a/b/c"}, Whiteouts::apply));
  tree.seal();
  tree.start_next_layer();
  EXPECT_TRUE(tree.add({"d"}, Whiteouts::apply));
  EXPECT_THAT(tree.add({"e"}, Whiteouts::apply), FailsWith(too_large, "too many entries"));
}

TEST(Budget, CountsLinkTargets) {
  LayerTree tree({.bytes = 1000}, {});
  const Inode link{.mode = S_IFLNK, .target = std::string(600, 't')};
  EXPECT_TRUE(tree.add({"a", link}, Whiteouts::apply));
  EXPECT_THAT(tree.add({"b", link}, Whiteouts::apply), FailsWith(too_large, "too much room"));
}

TEST_F(Hostile, ATarCutAnywhereIsRefused) {
  const std::string whole = tar({file("a", noise(700)), file("b", noise(512))});
  for (size_t size = 0; size <= whole.size() - 1024; size += 128) {
    EXPECT_THAT(import(save(whole.substr(0, size))), FailsWith(invalid_request, "tar archive"))
        << size;
  }
  EXPECT_THAT(import(save(noise(5000))), FailsWith(invalid_request, "not a tar archive"));
}

TEST_F(Hostile, ALayerVouchedForByItsDigestNeedsNoEndMark) {
  const std::string unfinished = tar({file("a", "1")}).substr(0, 1024);
  EXPECT_EQ(listing(mount_image(import(save(oci_archive({unfinished, ""}))))),
            (Listing{{"a", "1"}}));
}

TEST_F(Hostile, DamageToCompressedDataIsNoticed) {
  for (const std::string program : {"gzip", "zstd", "xz"}) {
    std::string packed = compress(program, tar({file("a", noise(400'000))}));
    for (const size_t size : {packed.size() / 2, packed.size() - 1}) {
      EXPECT_THAT(import(save(packed.substr(0, size))), FailsWith(invalid_request, "truncated"));
    }
    packed[packed.size() / 2] ^= 1;
    EXPECT_THAT(import(save(packed)), FailsWith(invalid_request, "corrupt " + program));
  }
  EXPECT_THAT(stored("layers"), testing::IsEmpty());
}

TEST_F(Hostile, EveryBlobMustMatchItsDigest) {
  const std::vector<std::string> layers{tar({file("a", "first")}), tar({file("b", "payload")})};
  for (const std::string& archive : {oci_archive(layers), tar(docker_save(layers))}) {
    std::string changed = archive;
    changed[changed.find("payload")] = 'P';
    EXPECT_THAT(import(save(changed)), FailsWith(invalid_request, "layer 2 of 2: corrupt data"));
    changed = archive;
    changed[std::min(changed.find("\"layers\""), changed.find("\"rootfs\"")) + 1] = 'X';
    EXPECT_THAT(import(save(changed)), FailsWith(invalid_request, "does not match its digest"));
  }
  EXPECT_THAT(stored("layers"), testing::IsEmpty());
}

TEST_F(Hostile, ADigestCannotNameAnotherFile) {
  Layout layout;
  layout.list({{"digest", "sha256:../../index.json"}});
  EXPECT_THAT(import("oci:" + save_folder(layout.files())),
              FailsWith(invalid_request, "not a SHA-256 digest"));
}

TEST_F(Hostile, AMangledTarGivesAnErrorOrASoundLayer) {
  const std::string sound = tar({
      folder("d").with("SCHILY.acl.default", "user::rwx,group::r-x,other::---"),
      file("d/f", "12").with("GNU.sparse.map", "70000,2").with("GNU.sparse.size", "90000"),
      symbolic("l", "d").with("linkpath", "d/../d").with("mtime", "1.5"),
      hard("l/h", "d/f").with("path", "l/./h"),
      file("x", "data").xattr("user.a", "b").with("size", "4"),
  });
  // Headers have checksums, so only changes to pax records get far.
  std::vector<size_t> places;
  for (size_t block = 512; block < sound.size(); block += 512) {
    if (sound.compare(block - 512, 4, "pax", 4) == 0) {
      for (size_t place = block; sound[place] != '\0'; ++place) {
        places.push_back(place);
      }
    }
  }
  EXPECT_TRUE(rc::check([&] {
    std::string bytes = sound;
    for (int count = *rc::gen::inRange(1, 4); count > 0; --count) {
      bytes[*rc::gen::elementOf(places)] = *rc::gen::element('0', '9', '-', '/', '.', '\0', '\xff');
    }
    const Imported image = import(save(bytes));
    if (image) {
      listing(mount_layer((*image)->layers[0]));
    } else {
      RC_ASSERT_FALSE(traits(image.error().code).platform_fault);
    }
  }));
}

}  // namespace
}  // namespace dsec::image::test
