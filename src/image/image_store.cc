#include "image/image_store.h"

#include <map>
#include <mutex>

#include "base/crypto.h"
#include "image/convert.h"
#include "image/layer_builder.h"
#include "image/store_folder.h"

namespace dsec {
namespace image {
namespace {

using ImagePointer = std::shared_ptr<const Image>;

Failure not_found(std::string_view reference) {
  return fail(Code::image_not_found, "image ", quote(reference),
              R"( not found; see "dsec image ls")");
}

class LocalStore : public ImageStore {
 public:
  LocalStore(StoreFolder folder, std::vector<History> histories) : folder_(std::move(folder)) {
    for (History& history : histories) {
      const std::string name = history.back()->name;
      names_[name] = std::move(history);
    }
  }

  Result<ImagePointer> find(std::string_view reference) const override {
    // A pin comes first, so that no name that ends in a digest can stand in for it.
    if (auto image = find_pinned(reference)) {
      return image;
    }
    const std::lock_guard lock(names_mutex_);
    const auto found = names_.find(reference);
    if (found == names_.end()) {
      return not_found(reference);
    }
    return found->second.back();
  }

  std::vector<ImagePointer> list() const override {
    const std::lock_guard lock(names_mutex_);
    std::vector<ImagePointer> images;
    images.reserve(names_.size());
    for (const auto& [name, history] : names_) {
      images.push_back(history.back());
    }
    return images;
  }

  Result<ImagePointer> import(const ImportRequest& request, const ProgressSink& progress,
                              std::stop_token stop) override {
    DSEC_CHECK(check_name(request.name));
    Meter meter(progress, std::move(stop));
    auto image = fetch_and_publish(request, meter);
    if (image) {
      return image;
    }
    Error& error = image.error();
    if (error.os_error == ENOSPC || error.os_error == EDQUOT) {
      error.code = Code::node_exhausted;
      error.message += "; free some of the disk that holds the server's state directory";
    }
    return fail_within(error, "import ", quote(request.source));
  }

  Result<> remove(std::string_view name) override {
    const std::lock_guard writing(write_mutex_);
    if (history_of(name).empty()) {
      return not_found(name);
    }
    DSEC_CHECK(folder_.forget(name));
    const std::lock_guard lock(names_mutex_);
    names_.erase(names_.find(name));
    return {};
  }

 private:
  History history_of(std::string_view name) const {
    const std::lock_guard lock(names_mutex_);
    const auto found = names_.find(name);
    return found != names_.end() ? found->second : History();
  }

  ImagePointer find_pinned(std::string_view reference) const {
    const size_t at = reference.rfind('@');
    if (at != std::string_view::npos) {
      for (const auto& image : history_of(reference.substr(0, at))) {
        if (image->digest == reference.substr(at + 1)) {
          return image;
        }
      }
    }
    return nullptr;
  }

  Result<ImagePointer> fetch_and_publish(const ImportRequest& request, Meter& meter) {
    DSEC_TRY(source, parse_source(request.source));
    if (source.kind == Source::Kind::base && !request.replace) {
      // No two builds are alike, so another could only end in name_exists.
      if (auto built = find(request.name); built && (*built)->source == kBaseImageSource) {
        return built;
      }
    }
    DSEC_TRY(scratch, folder_.make_scratch());
    DSEC_TRY(image, convert(source, request, scratch.get(), meter));
    image.name = request.name;
    image.digest = "sha256:" + sha256_hex(encode_manifest(image));
    image.source = to_utf8(request.source);
    image.created_at_ms = unix_millis();

    meter.begin("saving");
    DSEC_CHECK(check_free(image, request.replace));  // Early too, to spare the sync.
    DSEC_CHECK(folder_.sync_layers(image, scratch));
    DSEC_CHECK(meter.advance(0));
    return publish(std::move(image), request.replace, scratch);
  }

  Result<> check_free(const Image& image, bool replace) const {
    const auto holder = find(image.name);
    if (!holder || (*holder)->digest == image.digest) {
      return {};
    }
    if ((*holder)->name != image.name) {
      return fail(Code::name_exists, quote(image.name), " pins another image; pick another name");
    }
    if (!replace) {
      return fail(Code::name_exists, "image ", quote(image.name),
                  " exists with other content; pick another name, or pass --replace");
    }
    return {};
  }

  Result<ImagePointer> publish(Image image, bool replace, const Scratch& scratch) {
    const std::lock_guard writing(write_mutex_);
    DSEC_CHECK(check_free(image, replace));
    History history = history_of(image.name);
    if (history.empty() || history.back()->digest != image.digest) {
      std::erase_if(history, [&](const auto& old) { return old->digest == image.digest; });
      history.push_back(std::make_shared<const Image>(std::move(image)));
    }
    DSEC_CHECK(folder_.publish(history, scratch));
    const std::lock_guard lock(names_mutex_);
    names_[history.back()->name] = history;
    return history.back();
  }

  StoreFolder folder_;
  std::mutex write_mutex_;          // Held across disk writes.
  mutable std::mutex names_mutex_;  // Never is, since the event loop takes it.
  std::map<std::string, History, std::less<>> names_;
};

}  // namespace
}  // namespace image

Result<std::unique_ptr<ImageStore>> ImageStore::open(const std::string& directory) {
  DSEC_TRY(folder, image::StoreFolder::open(directory));
  DSEC_TRY(histories, folder.load());
  return std::make_unique<image::LocalStore>(std::move(folder), std::move(histories));
}

std::string ImageStore::layer_path(const Layer& layer) {
  return cat(image::kLayersFolder, '/', image::layer_file_name(layer));
}

}  // namespace dsec
