// A store on a tmpfs in a private mount namespace, and its images as the kernel shows them.
#pragma once

#include <gmock/gmock.h>
#include <sys/stat.h>

#include "archives.h"
#include "image/image_store.h"

namespace dsec::image::test {

using Imported = Result<std::shared_ptr<const Image>>;

// Each path under a folder, with a file's content, "folder", "fifo", or "-> " and a link's target.
using Listing = std::map<std::string, std::string>;

Listing listing(const std::string& root);
struct stat status_of(const std::string& path);
std::string xattr_of(const std::string& path, const std::string& name);  // Or "absent".

// Throws unless the command succeeds. Gives its output.
std::string shell(const std::string& command);

Imported import_into(ImageStore& store, const ImportRequest& request);

// Polls for up to ten seconds.
bool eventually(const std::function<bool()>& condition);

template <class T>
T must(Result<T> result) {
  if (!result) {
    throw std::runtime_error(result.error().message);
  }
  return std::move(*result);
}

MATCHER_P2(FailsWith, code, words, cat("fails with ", traits(code).name, ": ", words)) {
  if (arg) {
    return false;
  }
  *result_listener << traits(arg.error().code).name << ": " << arg.error().message;
  return arg.error().code == code && arg.error().message.find(words) != std::string::npos;
}

class StoreTest : public testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;

  void reopen();
  std::string new_path();
  std::string save(const std::string& bytes);
  std::string save_folder(const Items& files);
  std::string compress(const std::string& program, const std::string& bytes);

  // An empty name picks an unused one.
  Imported import(const std::string& source, const std::string& name = "", bool replace = false);
  Imported import_layers(const std::vector<Items>& layers);

  // Both give the mount point. Each layer must also pass fsck.erofs.
  std::string mount_layer(const Layer& layer, bool through_loop_device = false);
  std::string mount_image(const Imported& image);
  std::string mount_layers(const std::vector<Items>& layers);

  // The paths of its files, but for indexes.
  std::vector<std::string> stored(const std::string& subfolder) const;

  std::string root_;
  std::string store_path_;
  std::unique_ptr<ImageStore> store_;
  int counter_ = 0;
};

}  // namespace dsec::image::test
