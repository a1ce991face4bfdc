#include "image/image_store.h"

#include <algorithm>

#include "base/crypto.h"
#include "base/log.h"
#include "image/convert.h"
#include "image/reserve.h"
#include "image/stored_layers.h"
#include "os/file.h"

namespace dsec {
namespace {

using namespace image;

const std::string kIdKey(kStoreIdKey);
constexpr std::string_view kNotePrefix = "store-";

Failure not_found(std::string_view reference) {
  return fail(Code::image_not_found, "image ", quote(reference),
              R"( not found; see "dsec image ls")");
}

// NAME@DIGEST in two. A name may itself end in a registry's digest, so this is only one reading.
struct Pin {
  std::string name;
  std::string digest;

  explicit Pin(const std::string& reference) {
    if (const size_t at = reference.rfind('@'); at != std::string::npos) {
      name = reference.substr(0, at);
      digest = reference.substr(at + 1);
    }
  }

  // The digest may be cut as short as listings show it, if that leaves no doubt.
  ImagePtr in(const History& history) const {
    constexpr size_t kShortest = std::string_view("sha256:").size() + 12;
    const auto fits = [&](const ImagePtr& image) { return image->digest.starts_with(digest); };
    if (digest.size() < kShortest || std::ranges::count_if(history, fits) != 1) {
      return nullptr;
    }
    return *std::ranges::find_if(history, fits);
  }
};

// Machines made from one disk image must not take each other's holds for their own.
Result<std::string> load_node_id(int directory, const std::string& path) {
  const std::string file = "node-seed";
  auto seed = read_file(directory, file, kKiB);
  if (!seed && seed.error().os_error == ENOENT) {
    seed = random_hex(8);
    DSEC_CHECK(replace_file(directory, file, *seed, 0600));
  }
  return seed.map([&](std::string identity) {
    for (const char* source : {"/etc/machine-id", "/sys/class/dmi/id/product_uuid"}) {
      identity += read_file(AT_FDCWD, source, kKiB).value_or("");
    }
    return sha256_hex(identity + path).substr(0, 16);
  });
}

Result<History> with_image(History history, const ImagePtr& image, bool replace) {
  if (!history.empty() && history.back()->digest == image->digest) {
    return history;
  }
  if (!history.empty() && !replace) {
    return fail(Code::name_exists, "image ", quote(image->name),
                " exists with other content; pick another name, or pass --replace");
  }
  std::erase_if(history, [&](const ImagePtr& old) { return old->digest == image->digest; });
  history.push_back(image);
  return history;
}

}  // namespace

ImageStore::ImageStore(std::unique_ptr<ObjectStore> objects, const StoreOptions& options,
                       const std::string& node_id)
    : objects_(std::move(objects)),
      shared_(options.shared.has_value()),
      location_(shared_ ? options.shared->location : options.directory),
      names_(*objects_, shared_),
      holds_(*objects_, node_id, options.node_name) {}

Result<std::unique_ptr<ImageStore>> ImageStore::open(const StoreOptions& options) {
  DSEC_CHECK(make_directories(AT_FDCWD, options.directory, 0700));
  DSEC_TRY(directory, open_directory(AT_FDCWD, options.directory));
  DSEC_TRY(node_id,
           options.shared ? load_node_id(directory.get(), options.directory) : std::string("0"));
  DSEC_TRY(objects,
           ObjectStore::open(options.shared.value_or(StoreAddress{options.directory}), node_id));
  std::unique_ptr<ImageStore> store(new ImageStore(std::move(objects), options, node_id));
  DSEC_TRY(scratch, ensure_directory(directory.get(), "scratch", 0700));
  store->scratch_ = std::move(scratch);
  DSEC_CHECK(Scratch::clear(store->scratch_.get()));
  if (auto known = store->identify(directory.get()); !known) {
    return fail_within(known.error(), "open the store ", quote(store->location_));
  }
  return store;
}

// A node that knows its store does not ask it, so sandboxes are adopted while it is down. Nor does
// it make a new one where a mount has gone missing.
Result<> ImageStore::identify(int directory) {
  const std::string note = cat(kNotePrefix, sha256_hex(location_).substr(0, 16));
  if (auto id = read_file(directory, note, kKiB); id && shared_) {
    id_ = std::move(*id);
    return {};
  }
  DSEC_CHECK(objects_->prepare());
  auto record = objects_->get(kIdKey, kKiB);
  if (!record && record.error().code == Code::not_found) {
    DSEC_TRY(made, objects_->put_new(kIdKey, encode_store_id(random_hex(8))));
    if (made && shared_) {
      log_warning(
          "there was no store at ", location_, ", so this node made a new, empty one; if ",
          "you meant one that exists, run \"dsec down\", then check the path and its mount");
    }
    record = objects_->get(kIdKey, kKiB);
  }
  const auto id = record.and_then(decode_store_id);
  if (!id) {
    return fail_within(id.error(), kIdKey);
  }
  id_ = *id;
  if (!shared_) {
    // No other process has this store, so whatever is unfinished is a killed server's.
    DSEC_TRY(sweeps, holds_.list(kSweepsPrefix));
    for (const std::string& sweep : sweeps) {
      DSEC_CHECK(objects_->remove(sweep));
    }
    return objects_->discard_unfinished(true);
  }
  return replace_file(directory, note, id_, 0600);
}

bool ImageStore::forget_stores(const std::string& directory) {
  bool knew_one = false;
  const Fd folder = open_directory(AT_FDCWD, directory).value_or(Fd());
  for (const std::string& name :
       list_directory(folder.get()).value_or(std::vector<std::string>())) {
    if (name.starts_with(kNotePrefix)) {
      unlinkat(folder.get(), name.c_str(), 0);
      knew_one = true;
    }
  }
  return knew_one;
}

// An empty mount point must not pass for a store that lacks an image.
Result<> ImageStore::check_same_store() {
  auto record = objects_->get(kIdKey, kKiB);
  if (!record && record.error().code != Code::not_found) {
    return Failure(record.error());
  }
  DSEC_TRY(id, record ? decode_store_id(*record) : std::string());
  if (id != id_) {
    return fail(Code::store_unavailable, quote(location_), " is not the store that it was; check ",
                "that it is mounted, or run \"dsec down\" to start afresh with what is there");
  }
  return {};
}

Result<Fd> ImageStore::make_unnamed_file() const {
  const std::string name = random_hex(8);
  DSEC_TRY(file, open_at(scratch_.get(), name, O_RDWR | O_CREAT | O_EXCL, 0600));
  DSEC_SYS(unlinkat(scratch_.get(), name.c_str(), 0), "unlink a scratch file");
  return std::move(file);
}

Error ImageStore::explain(Error error) const {
  const bool full = error.os_error == ENOSPC || error.os_error == EDQUOT;
  const bool in_store = !shared_ || error.code == Code::store_unavailable;
  if (full && !(shared_ && in_store)) {
    error.code = Code::node_exhausted;
    error.message += "; free some of the disk that holds the server's state directory";
  }
  if (full && in_store) {
    error.message += R"(; "dsec image rm" and then "dsec gc" make room)";
  }
  return error;
}

ImagePtr ImageStore::once_pinned(const std::string& reference) const {
  const Pin pin(reference);
  return pin.name.empty() ? nullptr : pin.in(names_.known(pin.name, true));
}

// A pin comes first, so that no name that ends in a digest can stand in for it.
ImagePtr ImageStore::known(const std::string& reference) const {
  if (const Pin pin(reference); !pin.name.empty()) {
    if (ImagePtr pinned = pin.in(names_.known(pin.name, false))) {
      return pinned;
    }
  }
  const History history = names_.known(reference, false);
  return history.empty() ? nullptr : history.back();
}

Result<ImagePtr> ImageStore::find(const std::string& reference) {
  const Pin pin(reference);
  DSEC_TRY(contents, pin.name.empty() ? History() : names_.read(pin.name));
  if (ImagePtr pinned = pin.in(contents)) {
    return pinned;
  }
  DSEC_TRY(history, names_.read(reference));
  if (!history.empty()) {
    return history.back();
  }
  DSEC_CHECK(check_same_store());
  if (!contents.empty()) {
    return fail(Code::image_not_found, "image ", quote(reference), " not found; give sha256: and ",
                "12 or more digits of a digest from \"dsec image inspect ", pin.name, '"');
  }
  return not_found(reference);
}

Result<std::vector<ImagePtr>> ImageStore::list(std::vector<std::string>* damaged) {
  std::vector<std::string> unwanted;
  DSEC_TRY(histories, names_.read_all(damaged != nullptr ? damaged : &unwanted));
  DSEC_CHECK(check_same_store());
  std::vector<ImagePtr> images;
  images.reserve(histories.size());
  for (const History& history : histories) {
    images.push_back(history.back());
  }
  return images;
}

Result<ImagePtr> ImageStore::import(const ImportRequest& request, Meter& meter) {
  DSEC_CHECK(check_name(request.name));
  auto image = fetch_and_publish(request, meter);
  if (!image) {
    return fail_within(explain(image.error()), "import ",
                       quote(request.label.empty() ? request.source : request.label));
  }
  return image;
}

Result<ImagePtr> ImageStore::fetch_and_publish(const ImportRequest& request, Meter& meter) {
  DSEC_TRY(source, parse_source(request.source));
  if (source.kind == Source::Kind::base && !request.replace) {
    // No two builds are alike, so another could only end in name_exists.
    if (auto built = find(request.name); built && (*built)->source == kBaseImageSource) {
      return built;
    }
  }
  DSEC_CHECK(check_same_store());  // Before the download, which may be long.
  DSEC_TRY(scratch, make_scratch());
  DSEC_TRY(image, convert(source, request, scratch.get(), meter));
  image.name = request.name;
  image.source = to_utf8(request.label.empty() ? request.source : request.label);
  return publish(std::move(image), request.replace, scratch.get(), meter);
}

Result<ImagePtr> ImageStore::publish(Image image, bool replace, int scratch, Meter& meter) {
  image.digest = digest_of(image);
  image.created_at_ms = unix_millis();
  auto stored =
      store_held(std::make_shared<const Image>(std::move(image)), replace, scratch, meter);
  std::ignore = holds_.tidy();  // The node tries again later.
  return stored;
}

// Layers go in before the name, so whatever a name leads to is whole.
Result<ImagePtr> ImageStore::store_held(const ImagePtr& image, bool replace, int scratch,
                                        Meter& meter) {
  DSEC_CHECK(check_same_store());
  auto holder = find(image->name);
  if (holder && (*holder)->name != image->name) {
    return (*holder)->digest == image->digest ? holder
                                              : fail(Code::name_exists, quote(image->name),
                                                     " pins another image; pick another name");
  }
  if (holder) {
    DSEC_CHECK(with_image({*holder}, image, replace));  // Early too, to spare the upload.
  } else if (holder.error().code != Code::image_not_found && !replace) {
    return holder;
  }
  // Importing what a name already has is how a damaged layer is repaired.
  const bool again = holder && (*holder)->digest == image->digest;

  fill_reserve(*objects_);
  DSEC_TRY(hold, holds_.hold(image->layers));
  std::ignore = hold;
  DSEC_CHECK(upload_layers(*objects_, image->layers, scratch, again, meter));
  DSEC_CHECK(meter.advance(0));
  DSEC_TRY(history, names_.update(image->name, replace, [&](History before) {
    return with_image(std::move(before), image, replace);
  }));
  return history.back();
}

Result<std::vector<std::string>> ImageStore::verify(const std::string& reference, Meter& meter) {
  const auto found = find(reference);
  const Result<> record = found ? names_.verify((*found)->name) : Failure(found.error());
  if (!record && record.error().os_error != EBADMSG) {
    return Failure(record.error());
  }
  DSEC_TRY(problems,
           found ? verify_layers(*objects_, (*found)->layers, meter) : std::vector<std::string>());
  if (!record) {
    problems.push_back(record.error().message);
  }
  return std::move(problems);
}

Result<> ImageStore::remove(const std::string& reference) {
  const auto removed = with_reserve(*objects_, Claim::removal, [&] { return forget(reference); });
  return removed ? ok() : Failure(explain(removed.error()));
}

Result<> ImageStore::forget(const std::string& reference) {
  const auto found = find(reference);
  if (!found && found.error().code == Code::image_not_found) {
    DSEC_TRY(was_a_key, names_.remove_damaged(reference));
    return was_a_key ? ok() : Failure(found.error());
  }
  if (!found && found.error().os_error != EBADMSG) {
    return Failure(found.error());
  }
  const std::string name = found ? (*found)->name : reference;
  const auto without_it = [&](History history) -> Result<History> {
    if (name == reference) {
      return History();
    }
    if (history.size() > 1 && history.back()->digest == (*found)->digest) {
      return fail(Code::invalid_request, "that is what ", quote(name), " stands for now; remove ",
                  "the whole name, or replace it first");
    }
    std::erase_if(history, [&](const ImagePtr& old) { return old->digest == (*found)->digest; });
    return history;
  };
  DSEC_CHECK(names_.update(name, name == reference, without_it, false));
  return {};
}

Result<Hold> ImageStore::hold_present(const std::vector<Layer>& layers) {
  DSEC_CHECK(check_same_store());  // Or the hold would be written under a missing mount.
  DSEC_TRY(hold, with_reserve(*objects_, Claim::hold, [&] { return holds_.hold(layers); }));
  DSEC_CHECK(check_present(*objects_, layers));
  return std::move(hold);
}

Result<> ImageStore::tidy() {
  DSEC_CHECK(check_same_store());
  return holds_.tidy();
}

Result<Collected> ImageStore::collect(bool dry_run, Meter& meter) {
  DSEC_CHECK(tidy());
  return collect_garbage(*objects_, names_, holds_, dry_run, meter);
}

}  // namespace dsec
