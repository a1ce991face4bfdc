// Random work in real overlay mounts survives snapshots, squashing, and export and import.
#include <random>

#include "image/attributes.h"
#include "image/compose.h"
#include "image/oci_export.h"
#include "image/saved_image.h"
#include "image/snapshot.h"
#include "workbench.h"

namespace dsec::image::test {
namespace {

namespace fs = std::filesystem;

// Few names, so that operations meet. Many fail, as a rename onto a full folder does.
class RandomWork {
 public:
  explicit RandomWork(unsigned seed) : random_(seed) {}

  void work_in(const std::string& root, int operations) {
    for (int count = 0; count < operations; ++count) {
      std::vector<std::string> folders{root};
      std::vector<std::string> all;
      for (const auto& entry : fs::recursive_directory_iterator(root)) {
        all.push_back(entry.path());
        if (S_ISDIR(status_of(entry.path()).st_mode)) {
          folders.push_back(entry.path());
        }
      }
      std::ranges::sort(folders);
      std::ranges::sort(all);
      const std::string place = cat(pick(folders), '/', pick(names_));
      if (all.size() < 12 || below(3) == 0) {
        create(place);
      } else if (below(2) == 0) {
        move(below(2) == 0 ? pick(all) : pick(folders), place);
      } else {
        change(pick(all));
      }
    }
  }

 private:
  size_t below(size_t bound) { return random_() % bound; }
  std::string pick(const std::vector<std::string>& list) { return list[below(list.size())]; }

  void write(const std::string& path) {
    if (const auto file = open_at(AT_FDCWD, path, O_RDWR | O_CREAT | O_NOFOLLOW, 0644)) {
      lseek(file->get(), below(4) == 0 ? static_cast<off_t>(below(300'000)) : 0, SEEK_SET);
      succeed(write_all(file->get(), noise(below(5000), random_())));
    }
  }

  void create(const std::string& path) {
    if (below(3) == 0) {
      fs::remove_all(path);
    }
    const size_t kind = below(10);
    if (kind < 5) {
      mkdir(path.c_str(), 0755);
    } else if (kind < 8) {
      write(path);
    } else if (kind == 8) {
      std::ignore = symlink(cat("nowhere/", pick(names_)).c_str(), path.c_str());
    } else {
      mkfifo(path.c_str(), 0600);
    }
  }

  void move(const std::string& from, const std::string& to) {
    const size_t kind = below(4);
    if (kind == 0) {
      std::ignore = link(from.c_str(), to.c_str());
    } else {
      renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), kind == 1 ? RENAME_EXCHANGE : 0);
    }
  }

  void change(const std::string& path) {
    const std::string value = noise(below(8), random_());
    const auto id = static_cast<uint32_t>(below(65536));
    const std::string acl =
        encode_acl({{1, 6, ~0U}, {2, 5, id}, {4, 4, ~0U}, {0x10, 7, ~0U}, {0x20, 0, ~0U}});
    switch (below(7)) {
      case 0:
        write(path);
        break;
      case 1:
        chmod(path.c_str(), below(010000));
        break;
      case 2:
        std::ignore = lchown(path.c_str(), id, id / 2);
        break;
      case 3:
        lsetxattr(path.c_str(), pick({"user.a", "user.b=c", "user.%41 \xff"}).c_str(), value.data(),
                  value.size(), 0);
        break;
      case 4:
        lsetxattr(path.c_str(), below(2) == 0 ? kAccessAcl : kDefaultAcl, acl.data(), acl.size(),
                  0);
        break;
      default:
        fs::remove_all(path);
    }
  }

  std::mt19937 random_;
  std::vector<std::string> names_{"a", "b", "c", "\xff\n" + std::string(110, 'n')};
};

// For each name of a regular file in one file system, the first name of that file.
Listing hard_links(const std::string& root) {
  std::map<ino_t, std::string> first;
  Listing links;
  std::set<std::string> paths;
  for (const auto& entry : fs::recursive_directory_iterator(root)) {
    paths.insert(entry.path().string().substr(root.size()));
  }
  for (const std::string& path : paths) {
    if (const struct stat status = status_of(root + path); S_ISREG(status.st_mode)) {
      links[path] = first.try_emplace(status.st_ino, path).first->second;
    }
  }
  return links;
}

class RandomHistory : public Workbench {
 protected:
  Layer pack(const Sandbox& sandbox) {
    const Fd upper = must(open_directory(AT_FDCWD, sandbox.upper));
    const Fd merged = must(open_directory(AT_FDCWD, sandbox.root));
    return must(pack_changes({upper.get(), merged.get(), 0, sandbox.layers}, {}, open_,
                             scratch_.get(), meter_));
  }

  Layers through_archive(const Layers& layers) {
    const std::string path = new_folder() + "/archive";
    const Fd archive = must(open_at(AT_FDCWD, path, O_RDWR | O_CREAT, 0600));
    succeed(write_oci_archive({.name = "x", .layers = layers}, open_, archive.get(), meter_));
    const Bundle bundle = must(Bundle::from_archive(path, scratch_.get(), meter_));
    LayerBuilder builder(scratch_.get(), meter_);
    for (const SavedLayer& layer : must(read_oci_layout(bundle, "x")).layers) {
      const Slice blob = must(bundle.open(layer.file));
      SliceStream bytes(blob, meter_);
      VerifiedStream verified(bytes, layer.digest);
      TarReader entries(verified, TarReader::EndMark::required);
      succeed(builder.add_layer(entries, Whiteouts::apply));
    }
    return must(builder.finish());
  }

  // Every name that shares a file in `original` also does in `root`.
  static void expect_links(const std::string& original, const std::string& root) {
    for (const auto& [path, first] : hard_links(original)) {
      EXPECT_TRUE(same_inode(root + path, root + first)) << path << " and " << first;
    }
  }
};

TEST_F(RandomHistory, SnapshotsSquashesAndExportsShowTheSameFiles) {
  int renamed_folders = 0;
  for (unsigned seed = 0; seed < 25; ++seed) {
    SCOPED_TRACE(cat("seed ", seed));
    RandomWork work(seed);
    Layers layers = build({{}});
    Listing expected;
    for (int generation = 0; generation < 4; ++generation) {
      const Sandbox sandbox = start(layers);
      work.work_in(sandbox.root, generation == 0 ? 80 : 30);
      for (const auto& entry : fs::recursive_directory_iterator(sandbox.upper)) {
        renamed_folders += xattr_of(entry.path(), "trusted.overlay.redirect") != "absent" ? 1 : 0;
      }
      layers.push_back(pack(sandbox));
      expected = full_listing(sandbox.root);
      const std::string restored = view(layers);
      ASSERT_EQ(full_listing(restored), expected);
      expect_links(sandbox.upper, restored);
      ASSERT_EQ(pack(sandbox).digest, layers.back().digest);
    }

    const auto cut = layers.begin() + seed % 4;
    const Layers below(layers.begin(), cut);
    const Layer one = must(squash(below, {cut, layers.end()}, open_, scratch_.get(), meter_));
    const std::string squashed = view(plus(below, one));
    ASSERT_EQ(full_listing(squashed), expected);
    expect_links(mounted(layers.back()), squashed);
    shell(cat("fsck.erofs ", file_of(one), "; fsck.erofs ", file_of(layers.back())));

    const Layers imported = through_archive(layers);
    ASSERT_EQ(imported.size(), layers.size());
    for (size_t index = 0; index < layers.size(); ++index) {
      ASSERT_EQ(imported[index].digest, layers[index].digest) << "layer " << index;
    }
  }
  EXPECT_GE(renamed_folders, 25);
}

class HeldBytes : public LayerBytes {
 public:
  explicit HeldBytes(std::string_view bytes) : bytes_(bytes) {}

  Result<> read(uint64_t offset, std::span<char> buffer) override {
    EXPECT_LE(offset + buffer.size(), bytes_.size());
    bytes_.copy(buffer.data(), buffer.size(), offset);
    return {};
  }

 private:
  std::string_view bytes_;
};

TEST_F(RandomHistory, ADamagedLayerIsReadOrRefusedButNeverCrashes) {
  Items items{file("d/e/f", "data").xattr("user.a", "b"), hard("link", "d/e/f"), symbolic("s", "d"),
              file("sparse", std::string(70'000, '\0') + "x"), file("o/.wh..wh..opq")};
  for (int index = 0; index < 20; ++index) {
    items.push_back(file(cat("wide/", std::string(230, 'n'), index)));
  }
  const Layer layer = build({items})[0];
  const std::string whole = bytes_of(layer);
  // Where the superblock's and the metadata's numbers are, rather than names and padding.
  std::vector<size_t> targets;
  for (size_t offset = 1024; offset + 4 < whole.size(); ++offset) {
    if (whole[offset] != '\0' && whole[offset] != 'n') {
      targets.insert(targets.end(), {offset, offset + 1, offset + 3});
    }
  }
  std::mt19937 random(1);
  std::set<std::string> complaints;
  for (int round = 0; round < 4000; ++round) {
    std::string bytes = whole;
    for (unsigned count = 1 + random() % 3; count > 0; --count) {
      bytes[targets[random() % targets.size()]] = static_cast<char>(random() >> random() % 32);
    }
    const OpenLayer open = [&](const Layer&) { return std::make_unique<HeldBytes>(bytes); };
    const auto copy = squash({layer}, {layer}, open, scratch_.get(), meter_);
    unlinkat(scratch_.get(), copy ? layer_file_name(*copy).c_str() : "layer.draft", 0);
    if (!copy) {
      ASSERT_THAT(copy, FailsWith(Code::store_unavailable, "damaged")) << "round " << round;
      complaints.insert(copy.error().message);
    }
  }
  EXPECT_THAT(complaints, testing::Contains(testing::HasSubstr("a folder has two names")));
  EXPECT_THAT(complaints, testing::Contains(testing::HasSubstr("out of range")));
}

}  // namespace
}  // namespace dsec::image::test
