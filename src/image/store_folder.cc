#include "image/store_folder.h"

#include <cstdio>
#include <set>

#include "base/crypto.h"
#include "base/log.h"
#include "base/scope_exit.h"
#include "image/layer_builder.h"
#include "image/reference.h"
#include "os/file.h"
#include "os/tree.h"

namespace dsec::image {
namespace {

constexpr const char* kNewManifest = "manifest.new";
constexpr const char* kNewName = "name.new";

std::string manifest_file(std::string_view digest) { return cat(hex_of(digest), ".json"); }

// A name may hold slashes, and be longer than a file's.
std::string name_file(std::string_view name) { return sha256_hex(name) + ".json"; }

bool exists(const Fd& folder, const std::string& name) {
  return faccessat(folder.get(), name.c_str(), F_OK, 0) == 0;
}

void discard(int folder, const std::string& name) {
  if (auto removed = remove_tree(folder, name); !removed) {
    log_warning("cannot free ", name, " in the image store: ", removed.error().message);
  }
}

}  // namespace

Scratch::Scratch(int parent, std::string name, Fd folder)
    : parent_(parent), name_(std::move(name)), folder_(std::move(folder)) {}

Scratch::~Scratch() {
  if (folder_) {
    discard(parent_, name_);
  }
}

Result<StoreFolder> StoreFolder::open(const std::string& path) {
  DSEC_CHECK(make_directories(AT_FDCWD, path, 0700));
  DSEC_TRY(root, open_directory(AT_FDCWD, path));
  StoreFolder store;
  const std::pair<const char*, Fd*> folders[] = {
      {kLayersFolder, &store.layers_},
      {"manifests", &store.manifests_},
      {"names", &store.names_},
      {"scratch", &store.scratch_},
  };
  for (const auto& [name, owner] : folders) {
    DSEC_TRY(folder, ensure_directory(root.get(), name, 0700));
    *owner = std::move(folder);
  }
  DSEC_CHECK(store.clear_leftovers());
  return store;
}

// An import killed while publishing leaves its scratch folder, and layers that no manifest lists.
Result<> StoreFolder::clear_leftovers() const {
  DSEC_TRY(leftovers, list_directory(scratch_.get()));
  if (leftovers.empty()) {
    return {};
  }
  DSEC_TRY(layers, list_directory(layers_.get()));
  DSEC_TRY(manifests, list_directory(manifests_.get()));
  std::set<std::string> unlisted(layers.begin(), layers.end());
  for (const auto& file : manifests) {
    const auto image = read_manifest(file);
    if (!image) {
      unlisted.clear();  // It might list any of them.
      break;
    }
    for (const Layer& layer : image->layers) {
      unlisted.erase(layer_file_name(layer));
    }
  }
  for (const auto& file : unlisted) {
    discard(layers_.get(), file);
  }
  for (const auto& name : leftovers) {
    discard(scratch_.get(), name);
  }
  return {};
}

Result<Image> StoreFolder::read_manifest(const std::string& file) const {
  DSEC_TRY(text, read_file(manifests_.get(), file));
  if (sha256_hex(text) + ".json" != file) {
    return fail(Code::internal, "manifest ", file, " does not match its digest");
  }
  return decode_manifest(text);
}

Result<History> StoreFolder::read_history(const std::string& file) const {
  DSEC_TRY(text, read_file(names_.get(), file));
  DSEC_TRY(records, decode_history(text));
  History history;
  for (Image& record : records) {
    DSEC_TRY(image, read_manifest(manifest_file(record.digest)));
    image.name = std::move(record.name);
    image.digest = std::move(record.digest);
    image.source = std::move(record.source);
    image.created_at_ms = record.created_at_ms;
    history.push_back(std::make_shared<const Image>(std::move(image)));
  }
  return history;
}

Result<std::vector<History>> StoreFolder::load() const {
  DSEC_TRY(files, list_directory(names_.get()));
  std::vector<History> histories;
  for (const auto& file : files) {
    auto history = read_history(file);
    if (history) {
      histories.push_back(std::move(*history));
    } else if (history.error().code == Code::unsupported) {
      return fail_within(history.error(), "image record names/", file);
    } else {
      log_warning("skipping image record names/", file, ": ", history.error().message);
    }
  }
  return histories;
}

Result<Scratch> StoreFolder::make_scratch() const {
  std::string name = random_hex(8);
  DSEC_TRY(folder, ensure_directory(scratch_.get(), name, 0700));
  return Scratch(scratch_.get(), std::move(name), std::move(folder));
}

// A truncated file does not count, so importing an image again repairs it.
bool StoreFolder::has_layer(const Layer& layer) const {
  struct stat status{};
  return fstatat(layers_.get(), layer_file_name(layer).c_str(), &status, 0) == 0 &&
         static_cast<uint64_t>(status.st_size) == layer.size_bytes;
}

Result<> StoreFolder::sync_layers(const Image& image, const Scratch& scratch) const {
  for (const Layer& layer : image.layers) {
    if (!has_layer(layer)) {
      DSEC_TRY(file, open_at(scratch.get(), layer_file_name(layer), O_RDONLY));
      DSEC_SYS(fsync(file.get()), "sync a layer");
    }
  }
  return {};
}

Result<> StoreFolder::publish(const History& history, const Scratch& scratch) const {
  const Image& image = *history.back();
  DSEC_CHECK(sync_layers(image, scratch));  // Free, unless a failed publish took one back.
  DSEC_CHECK(replace_file(scratch.get(), kNewManifest, encode_manifest(image), 0600));
  DSEC_CHECK(replace_file(scratch.get(), kNewName, encode_history(history), 0600));

  std::vector<std::pair<int, std::string>> added;
  ScopeExit take_back([&] {
    for (; !added.empty(); added.pop_back()) {
      discard(added.back().first, added.back().second);
    }
  });
  const auto move_in = [&](const std::string& from, const Fd& folder,
                           const std::string& to) -> Result<> {
    const bool is_new = !exists(folder, to);
    DSEC_SYS(renameat(scratch.get(), from.c_str(), folder.get(), to.c_str()), "store ", to);
    if (is_new) {
      added.emplace_back(folder.get(), to);
    }
    return {};
  };
  for (const Layer& layer : image.layers) {
    if (!has_layer(layer)) {
      DSEC_CHECK(move_in(layer_file_name(layer), layers_, layer_file_name(layer)));
    }
  }
  DSEC_SYS(fsync(layers_.get()), "sync the layers");
  DSEC_CHECK(move_in(kNewManifest, manifests_, manifest_file(image.digest)));
  DSEC_SYS(fsync(manifests_.get()), "sync the manifests");
  DSEC_CHECK(move_in(kNewName, names_, name_file(image.name)));
  take_back.cancel();
  DSEC_SYS(fsync(names_.get()), "sync the names");
  return {};
}

Result<> StoreFolder::forget(std::string_view name) const {
  DSEC_CHECK(remove_tree(names_.get(), name_file(name)));
  DSEC_SYS(fsync(names_.get()), "sync the names");
  return {};
}

}  // namespace dsec::image
