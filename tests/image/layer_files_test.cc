// What the kernel finds in one layer.
#include <linux/posix_acl.h>

#include <filesystem>

#include "fixture.h"
#include "image/attributes.h"
#include "image/bounds.h"

namespace dsec::image::test {
namespace {

using namespace std::string_literals;
using LayerFiles = StoreTest;

TEST_F(LayerFiles, ContentIsExactAroundBlockAndChunkEnds) {
  Items items;
  Listing expected;
  for (const size_t size : {0, 1, 4095, 4096, 4097, 65535, 65536, 65537, 3'000'000}) {
    items.push_back(file(cat(size), noise(size, size)));
    expected[cat(size)] = items.back().content;
  }
  const auto image = must(import(save(tar(items))));
  EXPECT_TRUE(listing(mount_layer(image->layers[0])) == expected);
  EXPECT_TRUE(listing(mount_layer(image->layers[0], true)) == expected);
}

TEST_F(LayerFiles, ModesOwnersAndTimesComeThrough) {
  const std::string root = mount_layers({{
      file("sudo", "x", 04755).with("mtime", "1234567890.123456789"),
      file("owned", "x", 02750).with("uid", "1000").with("gid", "65535"),
      file("far").with("uid", "65536").with("gid", "4294967296").with("mtime", "-5"),
      folder("tmp", 01777),
      folder("tmp/inner"),
      Item{.path = "pipe", .type = '6'},
  }});
  const auto sudo = status_of(root + "/sudo");
  EXPECT_EQ(sudo.st_mode, S_IFREG | 04755);
  EXPECT_EQ(sudo.st_mtim.tv_sec, 1234567890);
  EXPECT_EQ(sudo.st_mtim.tv_nsec, 123456789);
  EXPECT_EQ(shell(cat("cd ", root, "; stat -c '%n %A %u:%g %h' far owned pipe tmp")),
            "far -rw-r--r-- 65534:65534 1\n"
            "owned -rwxr-s--- 1000:65535 1\n"
            "pipe prw-r--r-- 0:0 1\n"
            "tmp drwxrwxrwt 0:0 3\n");
  EXPECT_EQ(status_of(root + "/far").st_mtim.tv_sec, -5);
}

TEST_F(LayerFiles, HardLinksShareAnInodeAndOutliveAReplacedName) {
  const std::string root = mount_layers({{file("a", "old"), hard("d/b", "./a"), hard("c", "/d/b"),
                                          hard("c", "c"), file("a", "new")}});
  EXPECT_EQ(listing(root), (Listing{{"a", "new"}, {"c", "old"}, {"d", "folder"}, {"d/b", "old"}}));
  EXPECT_EQ(status_of(root + "/c").st_ino, status_of(root + "/d/b").st_ino);
  EXPECT_EQ(status_of(root + "/c").st_nlink, 2);
  EXPECT_EQ(status_of(root + "/a").st_nlink, 1);
}

TEST_F(LayerFiles, NamesKeepTheirBytes) {
  Listing expected;
  Items items;
  // The last two are "é" decomposed and composed. "!" and "-" sort before ".".
  for (const std::string& name : {"!"s, "-"s, "._mac"s, "a b\n"s, "\xff\xfe"s,
                                  std::string(255, 'n'), "e\xcc\x81"s, "\xc3\xa9"s}) {
    items.push_back(file("short", name).with("path", name));
    expected[name] = name;
  }
  ASSERT_NE(setlocale(LC_ALL, "C.UTF-8"), nullptr);
  const auto image = import_layers({items});
  setlocale(LC_ALL, "C");
  EXPECT_EQ(listing(mount_image(image)), expected);
}

TEST_F(LayerFiles, FoldersAndLinksOfEverySizeAreFound) {
  Listing expected{{"big", "folder"}};
  Items items;
  for (size_t index = 0; index < 3000; ++index) {
    const std::string name = cat("big/", std::string(index % 250, 'x'), index);
    items.push_back(file(name, cat(index)));
    expected[name] = cat(index);
  }
  for (const size_t size : {1, 4000, 4031, 4032, 4033, 4095}) {
    items.push_back(symbolic(cat("link", size), std::string(size, 't')));
    expected[cat("link", size)] = "-> " + std::string(size, 't');
  }
  // These folders' entries end from just short of a block to just past it.
  for (size_t size = 1; size < 200; ++size) {
    expected[cat("d", size)] = "folder";
    for (char letter = 'a'; letter <= 'p'; ++letter) {
      items.push_back(file(cat("d", size, '/', std::string(letter == 'p' ? size : 250, letter))));
      expected[items.back().path] = "";
    }
  }
  EXPECT_TRUE(listing(mount_layers({items})) == expected);
}

TEST_F(LayerFiles, ZerosTakeNoRoomHoweverTheyWereArchived) {
  const std::string source = save_folder({file("sparse", "head")});
  shell(cat("cd ", source, "; truncate -s 5000001 sparse; echo middle >>sparse",
            "; truncate -s 9M sparse; truncate -s 100 blank; touch -d @1 . *"));
  const auto image = must(import(source));
  EXPECT_LT(image->layers[0].size_bytes, 200 * kKiB);
  EXPECT_TRUE(listing(mount_layer(image->layers[0])) == listing(source));
  EXPECT_TRUE(listing(mount_layer(image->layers[0], true)) == listing(source));
  for (const char* flags : {"", "--sparse", "--sparse --format=pax"}) {
    const std::string path = new_path();
    shell(cat("tar --sort=name -cf ", path, ' ', flags, " -C ", source, " ."));
    EXPECT_EQ(must(import(path))->digest, image->digest) << flags;
  }
}

TEST_F(LayerFiles, AFileMayPassFourGibibytes) {
  const std::string source = save_folder({file("huge")});
  shell(cat("truncate -s 5G ", source, "/huge; echo end >>", source, "/huge"));
  const std::string root = mount_image(import(source));
  EXPECT_EQ(status_of(root + "/huge").st_size, 5 * kGiB + 4);
  EXPECT_EQ(shell(cat("tail -c 5 ", root, "/huge")), "\0end\n"s);
}

TEST_F(LayerFiles, UserXattrsAndCapabilitiesAreKept) {
  const std::string net_raw = "\1\0\0\2\0\x20\0\0"s + std::string(12, '\0');
  const std::string namespaced = "\1\0\0\3"s + net_raw.substr(4) + "\xe8\3\0\0"s;
  const std::string big = noise(60'000);
  const std::string root = mount_layers({{
      file("ping", "x").xattr("security.capability", net_raw).xattr("user.empty", ""),
      file("rootless", "x").xattr("security.capability", namespaced),
      folder("notes").xattr("user.big", big).xattr("user.z", "a\0b"s),
      file("notes/inner", "found"),
  }});
  EXPECT_EQ(xattr_of(root + "/ping", "security.capability"), net_raw);
  EXPECT_EQ(xattr_of(root + "/ping", "user.empty"), "");
  EXPECT_EQ(xattr_of(root + "/rootless", "security.capability"), net_raw);
  EXPECT_TRUE(xattr_of(root + "/notes", "user.big") == big);
  EXPECT_EQ(xattr_of(root + "/notes", "user.z"), "a\0b"s);
  EXPECT_EQ(listing(root)["notes/inner"], "found");
}

TEST_F(LayerFiles, AclsAreEnforcedInEitherEncoding) {
  const std::string acl = encode_acl({{ACL_USER_OBJ, 6, UINT32_MAX},
                                      {ACL_USER, 4, 1234},
                                      {ACL_GROUP_OBJ, 0, UINT32_MAX},
                                      {ACL_MASK, 4, UINT32_MAX},
                                      {ACL_OTHER, 0, UINT32_MAX}});
  const std::string text = "user::rw-,user:1234:r--,user:adm:r--,group::---,mask::r--,other::---";
  const std::string root = mount_layers({{
      file("raw", "1", 0640).xattr(kAccessAcl, acl),
      file("text", "2", 0640).with("SCHILY.acl.access", text),
      folder("shared").with("SCHILY.acl.default", text),
  }});
  EXPECT_EQ(xattr_of(root + "/text", kAccessAcl), acl);
  EXPECT_EQ(xattr_of(root + "/shared", kDefaultAcl), acl);
  const auto read_as = [&](int user) {
    return shell(cat("cd ", root, "; setpriv --clear-groups --regid 9 --reuid ", user,
                     " cat raw text 2>/dev/null || true"));
  };
  EXPECT_EQ(read_as(1234), "12");
  EXPECT_EQ(read_as(1235), "");
}

TEST_F(LayerFiles, AFolderIsImportedWithoutFollowingLinksOrEnteringMounts) {
  const std::string source = save_folder({file("a/file", "data"), file(".wh.plain", "kept")});
  const std::string outside = save_folder({file("secret", "secret")});
  shell(cat("cd ", source, "; ln a/file twin; ln -s ", outside, " out; mkfifo pipe; mkdir mnt",
            "; mount -t tmpfs tmpfs mnt; touch mnt/hidden; chown 7:8 twin; chmod 4711 twin",
            "; mknod null c 1 3"));
  const std::string root = mount_image(import(source));
  EXPECT_EQ(listing(root), (Listing{{".wh.plain", "kept"},
                                    {"a", "folder"},
                                    {"a/file", "data"},
                                    {"mnt", "folder"},
                                    {"out", "-> " + outside},
                                    {"pipe", "fifo"},
                                    {"twin", "data"}}));
  EXPECT_EQ(shell(cat("stat -c '%a %u:%g %h' ", root, "/twin")), "4711 7:8 2\n");
}

TEST_F(LayerFiles, ALayerImportedAgainAsAFolderIsTheSameLayer) {
  const auto image = must(import_layers({{
      folder("."),
      folder("a", 0700).xattr("user.note", "folder"),
      file("a/b", noise(70'000)).xattr("user.note", "file").with("uid", "5"),
      hard("c", "a/b"),
      symbolic("d", "a"),
  }}));
  EXPECT_EQ(must(import(mount_layer(image->layers[0])))->digest, image->digest);
}

}  // namespace
}  // namespace dsec::image::test
