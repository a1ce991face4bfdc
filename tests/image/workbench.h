// Layers in a scratch folder, and real overlay mounts of them, in a private mount namespace.
#pragma once

#include <sched.h>
#include <sys/xattr.h>

#include <filesystem>
#include <fstream>
#include <set>

#include "fixture.h"
#include "image/layer_builder.h"
#include "image/layer_bytes.h"
#include "image/tar_reader.h"
#include "os/file.h"
#include "os/mount.h"

namespace dsec::image::test {

using Layers = std::vector<Layer>;

inline void succeed(const Result<>& result) {
  if (!result) {
    throw std::runtime_error(result.error().message);
  }
}

// Each path with all that a layer keeps of it but its hard links.
inline Listing full_listing(const std::string& root) {
  Listing found = listing(root);
  for (auto& [path, what] : found) {
    const std::string full = cat(root, '/', path);
    const struct stat status = status_of(full);
    what = cat(what.size() > 40 ? sha256_hex(what) : what, " mode=", status.st_mode, ' ',
               status.st_uid, ':', status.st_gid, " time=", status.st_mtim.tv_sec, '.',
               status.st_mtim.tv_nsec);
    std::string names(4096, '\0');
    names.resize(llistxattr(full.c_str(), names.data(), names.size()));
    const auto pieces = split(names, '\0');
    for (const auto& name : std::set<std::string>(pieces.begin(), pieces.end() - 1)) {
      what += cat(' ', name, '=', to_hex(xattr_of(full, name)));
    }
  }
  return found;
}

inline bool same_inode(const std::string& left, const std::string& right) {
  return status_of(left).st_ino == status_of(right).st_ino &&
         status_of(left).st_dev == status_of(right).st_dev;
}

class Workbench : public testing::Test {
 protected:
  struct Sandbox {
    Layers layers;
    std::string upper;
    std::string root;
  };

  // Counts what is read.
  class CountedBytes : public LayerBytes {
   public:
    CountedBytes(Fd file, Workbench& bench)
        : bytes_(bytes_of_file(std::move(file))), bench_(bench) {}

    Result<> read(uint64_t offset, std::span<char> buffer) override {
      ++bench_.reads_;
      bench_.bytes_read_ += buffer.size();
      return bytes_->read(offset, buffer);
    }

   private:
    std::unique_ptr<LayerBytes> bytes_;
    Workbench& bench_;
  };

  void SetUp() override {
    ASSERT_EQ(unshare(CLONE_NEWNS), 0) << "these tests mount file systems, and need root";
    ASSERT_EQ(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
    base_ = std::filesystem::temp_directory_path() / "dsec-layers-XXXXXX";
    ASSERT_NE(mkdtemp(base_.data()), nullptr);
    succeed(mount_new("tmpfs", "tmpfs", base_, 0, "mode=755"));
    scratch_ = must(ensure_directory(AT_FDCWD, base_ + "/layers", 0700));
  }

  void TearDown() override {
    umount2(base_.c_str(), MNT_DETACH);
    rmdir(base_.c_str());
  }

  std::string new_folder() {
    std::string path = cat(base_, '/', ++counter_);
    std::filesystem::create_directory(path);
    return path;
  }

  std::string file_of(const Layer& layer) const {
    return cat(base_, "/layers/", layer_file_name(layer));
  }

  std::string bytes_of(const Layer& layer) const {
    return must(read_file(AT_FDCWD, file_of(layer)));
  }

  // As the layers of one image.
  Layers build(const std::vector<Items>& layers, Whiteouts whiteouts = Whiteouts::apply) {
    LayerBuilder builder(scratch_.get(), meter_);
    for (const Items& items : layers) {
      const std::string path = new_folder() + "/tar";
      std::ofstream(path) << tar(items);
      const Slice slice = must(open_slice(AT_FDCWD, path));
      TarReader entries(slice);
      succeed(builder.add_layer(entries, whiteouts));
    }
    return must(builder.finish());
  }

  std::string mounted(const Layer& layer) {
    std::string& point = mounts_[layer.digest];
    if (point.empty()) {
      point = new_folder();
      if (!mount_new("erofs", file_of(layer), point, MS_RDONLY)) {
        shell(cat("mount -t erofs -o ro,loop ", file_of(layer), ' ', point));
      }
    }
    return point;
  }

  Sandbox start(const Layers& layers) {
    Sandbox sandbox{layers, new_folder(), new_folder()};
    std::string lower;
    std::set<std::string> seen;
    for (auto layer = layers.rbegin(); layer != layers.rend(); ++layer) {
      if (seen.insert(layer->digest).second) {
        lower += cat(lower.empty() ? "" : ":", mounted(*layer));
      }
    }
    succeed(mount_new("overlay", "overlay", sandbox.root, 0,
                      cat("lowerdir=", lower, ",upperdir=", sandbox.upper, ",workdir=",
                          new_folder(), ",redirect_dir=on,metacopy=off,index=off,xino=off")));
    return sandbox;
  }

  std::string view(const Layers& layers) { return start(layers).root; }

  static Layers plus(Layers layers, const Layer& top) {
    layers.push_back(top);
    return layers;
  }

  static std::string run(const std::string& folder, const std::string& script) {
    return shell(cat("cd ", folder, "; ", script));
  }

  std::string base_;
  Fd scratch_;
  Meter meter_{{}, {}};
  uint64_t reads_ = 0;
  uint64_t bytes_read_ = 0;
  OpenLayer open_ = [this](const Layer& layer) -> Result<std::unique_ptr<LayerBytes>> {
    DSEC_TRY(file, open_at(AT_FDCWD, file_of(layer), O_RDONLY));
    return std::make_unique<CountedBytes>(std::move(file), *this);
  };

 private:
  std::map<std::string, std::string> mounts_;
  int counter_ = 0;
};

// Folders of 100 files each, whose metadata takes megabytes.
inline Items many_files(const std::string& parent) {
  Items items;
  for (int index = 0; index < 20'000; ++index) {
    items.push_back(file(cat(parent, '/', index / 100, "/file-", index)));
  }
  return items;
}

}  // namespace dsec::image::test
