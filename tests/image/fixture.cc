#include "fixture.h"

#include <sched.h>
#include <sys/mount.h>
#include <sys/xattr.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "image/stored_layers.h"
#include "os/file.h"

namespace dsec::image::test {

namespace fs = std::filesystem;

Listing listing(const std::string& root) {
  Listing found;
  for (const auto& entry : fs::recursive_directory_iterator(root)) {
    std::string& what = found[entry.path().string().substr(root.size() + 1)];
    const mode_t mode = status_of(entry.path()).st_mode;
    if (S_ISLNK(mode)) {
      what = "-> " + fs::read_symlink(entry).string();
    } else if (S_ISREG(mode)) {
      what = must(read_file(AT_FDCWD, entry.path()));
    } else {
      what = S_ISDIR(mode) ? "folder" : S_ISFIFO(mode) ? "fifo" : "device";
    }
  }
  return found;
}

struct stat status_of(const std::string& path) {
  struct stat status{};
  if (lstat(path.c_str(), &status) < 0) {
    throw std::system_error(errno, std::generic_category(), path);
  }
  return status;
}

std::string xattr_of(const std::string& path, const std::string& name) {
  std::string value(64 * kKiB, '\0');
  const ssize_t size = lgetxattr(path.c_str(), name.c_str(), value.data(), value.size());
  return size < 0 ? "absent" : value.substr(0, size);
}

std::string shell(const std::string& command) {
  FILE* pipe = popen(cat("exec 2>&1; set -e; ", command).c_str(), "re");
  std::string output = must(read_all(fileno(pipe), 16 * kMiB));
  if (pclose(pipe) != 0) {
    throw std::runtime_error(cat(command, ": ", output));
  }
  return output;
}

bool eventually(const std::function<bool()>& condition) {
  for (const Deadline deadline = after(10s); Clock::now() < deadline;) {
    if (condition()) {
      return true;
    }
    std::this_thread::sleep_for(5ms);
  }
  return false;
}

Imported import_into(ImageStore& store, const ImportRequest& request) {
  Meter unseen({}, {});
  return store.import(request, unseen);
}

void StoreTest::SetUp() {
  ASSERT_EQ(unshare(CLONE_NEWNS), 0) << "these tests mount file systems, and need root";
  ASSERT_EQ(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
  std::string pattern = fs::temp_directory_path() / "dsec-image-XXXXXX";
  ASSERT_NE(mkdtemp(pattern.data()), nullptr);
  root_ = pattern;
  ASSERT_EQ(mount("tmpfs", root_.c_str(), "tmpfs", 0, "mode=755"), 0);
  store_path_ = root_ + "/store";
  reopen();
}

void StoreTest::TearDown() {
  if (store_) {
    EXPECT_THAT(stored("scratch"), testing::IsEmpty());
  }
  umount2(root_.c_str(), MNT_DETACH);
  rmdir(root_.c_str());
}

void StoreTest::reopen() { store_ = must(ImageStore::open({store_path_})); }

std::string StoreTest::new_path() { return cat(root_, '/', ++counter_); }

std::string StoreTest::save(const std::string& bytes) {
  std::string path = new_path();
  std::ofstream(path) << bytes;
  return path;
}

std::string StoreTest::save_folder(const Items& files) {
  const fs::path root = new_path();
  for (const Item& item : files) {
    fs::create_directories((root / item.path).parent_path());
    std::ofstream(root / item.path) << item.content;
  }
  return root;
}

std::string StoreTest::compress(const std::string& program, const std::string& bytes) {
  return shell(cat(program, " <", save(bytes)));
}

Imported StoreTest::import(const std::string& source, const std::string& name, bool replace) {
  return import_into(*store_, {source, name.empty() ? cat("image", ++counter_) : name, replace});
}

Imported StoreTest::import_layers(const std::vector<Items>& layers) {
  std::vector<std::string> tars(layers.size());
  std::ranges::transform(layers, tars.begin(), tar);
  return import("oci-archive:" + save(oci_archive(tars)));
}

std::string StoreTest::mount_layer(const Layer& layer, bool through_loop_device) {
  const std::string path = cat(store_path_, '/', data_key(layer));
  shell("fsck.erofs " + path);
  std::string point = new_path();
  fs::create_directory(point);
  if (through_loop_device || mount(path.c_str(), point.c_str(), "erofs", MS_RDONLY, "") < 0) {
    shell(cat("mount -t erofs -o ro,loop ", path, ' ', point));
  }
  return point;
}

std::string StoreTest::mount_image(const Imported& image) {
  std::string point = new_path();
  fs::create_directory(point);
  std::string lowers = point;  // With no upper folder, overlayfs wants two lower ones.
  const auto layers = must(image)->layers;
  for (auto layer = layers.begin(); layer != layers.end(); ++layer) {
    // overlayfs refuses a layer twice, and its topmost place hides the others anyway.
    if (std::ranges::find(layer + 1, layers.end(), layer->digest, &Layer::digest) == layers.end()) {
      lowers.insert(0, mount_layer(*layer) + ':');
    }
  }
  if (mount("overlay", point.c_str(), "overlay", 0, cat("lowerdir=", lowers).c_str()) < 0) {
    throw std::system_error(errno, std::generic_category(), "mount the overlay");
  }
  return point;
}

std::string StoreTest::mount_layers(const std::vector<Items>& layers) {
  return mount_image(import_layers(layers));
}

std::vector<std::string> StoreTest::stored(const std::string& subfolder) const {
  std::vector<std::string> names;
  std::error_code missing;
  for (const auto& entry :
       fs::recursive_directory_iterator(store_path_ + '/' + subfolder, missing)) {
    if (subfolder == "scratch" ||
        (entry.is_regular_file() && entry.path().extension() != ".index")) {
      names.push_back(entry.path());
    }
  }
  return names;
}

}  // namespace dsec::image::test
