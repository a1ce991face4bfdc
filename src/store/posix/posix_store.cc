#include "store/posix/posix_store.h"

#include <sys/stat.h>

#include <algorithm>

#include "os/file.h"
#include "store/keys.h"
#include "store/posix/draft.h"
#include "store/posix/paths.h"

namespace dsec::store {
namespace {

class FileReader final : public ObjectReader {
 public:
  FileReader(std::string root, std::string key, Fd file)
      : root_(std::move(root)), key_(std::move(key)), file_(std::move(file)) {
    posix_fadvise(file_.get(), 0, 0, POSIX_FADV_RANDOM);  // The caller does its own read-ahead.
  }

  Result<size_t> read(uint64_t offset, std::span<char> buffer) override {
    auto count = read_at(file_.get(), offset, buffer);
    drop_pages(offset, buffer.size());
    if (!count) {
      count = fail_within(count.error(), key_);
    }
    return blame_store(root_, std::move(count));
  }

 private:
  // The kernel keeps a page that the range covers only in part, so the range is widened.
  void drop_pages(uint64_t offset, size_t size) const {
    const auto page = static_cast<uint64_t>(getpagesize());
    const uint64_t start = offset / page * page;
    const uint64_t end = (offset + size + page - 1) / page * page;
    if (size > 0) {
      posix_fadvise(file_.get(), static_cast<off_t>(start), static_cast<off_t>(end - start),
                    POSIX_FADV_DONTNEED);
    }
  }

  std::string root_;
  std::string key_;
  Fd file_;
};

struct OpenObject {
  Fd file;
  ObjectStatus status;
};

class PosixStore final : public ObjectStore {
 public:
  PosixStore(std::string root, std::string writer)
      : root_(std::move(root)), writer_(std::move(writer)) {}

  Result<> prepare() override;
  Result<std::unique_ptr<ObjectReader>> open_reader(const std::string& key) override;
  Result<std::string> get(const std::string& key, size_t limit) override;
  Result<ObjectStatus> status(const std::string& key) override;
  Result<std::vector<std::string>> list(const std::string& prefix) override;
  Result<> put(const std::string& key, std::string_view bytes) override;
  Result<> put_file(const std::string& key, int file, const UploadProgress& progress) override;
  Result<bool> put_new(const std::string& key, std::string_view bytes) override;
  Result<> remove(const std::string& key) override;
  void remove_empty_folder(const std::string& folder) override {
    rmdir(cat(root_, '/', folder).c_str());
  }
  Result<> discard_unfinished(bool own) override;

 private:
  template <class Attempt>
  auto perform(const Attempt& attempt) const -> decltype(attempt()) {
    return blame_store(root_, with_retries(attempt));
  }

  Result<OpenObject> open_object(const std::string& key) const;
  Result<std::string> read_object(const std::string& key, size_t limit) const;
  Result<> collect(const std::string& prefix, std::vector<std::string>& keys) const;

  std::string root_;
  std::string writer_;
};

Result<OpenObject> PosixStore::open_object(const std::string& key) const {
  DSEC_TRY(file, open_current(root_, key));
  struct statx status{};
  DSEC_SYS(statx(file.get(), "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC,
                 STATX_TYPE | STATX_SIZE | STATX_MTIME, &status),
           "examine ", key);
  if (!S_ISREG(status.stx_mode)) {
    return fail(Code::not_found, "no object ", key);
  }
  const int64_t modified = (status.stx_mtime.tv_sec * 1000) + (status.stx_mtime.tv_nsec / 1000000);
  return OpenObject{std::move(file), {status.stx_size, modified}};
}

Result<std::string> PosixStore::read_object(const std::string& key, size_t limit) const {
  DSEC_TRY(object, open_object(key));
  if (object.status.size > limit) {
    return fail_as(EFBIG, key, " is longer than the limit of ", limit, " bytes");
  }
  std::string bytes(object.status.size + 1, '\0');  // One more, to see that it ends there.
  const auto count = read_at(object.file.get(), 0, bytes);
  if (!count) {
    return fail_within(count.error(), key);
  }
  if (*count != object.status.size) {
    return fail_as(EIO, key, " does not have the ", object.status.size, " bytes that it claims");
  }
  bytes.pop_back();
  return bytes;
}

Result<> PosixStore::collect(const std::string& prefix, std::vector<std::string>& keys) const {
  const auto [folder, stem] = split_key(prefix);
  if (prefix.starts_with(cat(kDraftFolder, '/'))) {
    return {};
  }
  auto opened = folder.empty() ? open_folder(root_, "", IfMissing::fail)  //
                               : open_current(root_, folder);
  if (!opened) {
    return opened.error().code == Code::not_found ? ok() : Failure(opened.error());
  }
  const auto entries = read_folder(opened->get(), stem);
  if (!entries) {
    return entries.error().os_error == ENOTDIR ? ok() : Failure(entries.error());
  }
  opened->reset();
  for (const auto& [name, is_folder] : *entries) {
    std::string key = folder.empty() ? name : cat(folder, '/', name);
    if (is_folder) {
      DSEC_CHECK(collect(key + '/', keys));
    } else {
      keys.push_back(std::move(key));
    }
  }
  return {};
}

Result<> PosixStore::prepare() {
  return perform([&]() -> Result<> {
    if (mkdir(root_.c_str(), 0700) == 0) {
      if (const auto parent = open_directory(AT_FDCWD, root_ + "/..")) {
        DSEC_CHECK(sync_folder(parent->get()));
      }
    } else if (errno == ENOENT) {
      return fail_as(ENOENT, "the folder above it is missing; mount or make that first");
    } else if (errno != EEXIST) {
      return fail_errno("make its folder");
    }
    DSEC_CHECK(open_folder(root_, "", IfMissing::fail));
    return {};
  });
}

Result<std::unique_ptr<ObjectReader>> PosixStore::open_reader(const std::string& key) {
  DSEC_CHECK(check_key(key));
  DSEC_TRY(object, perform([&] { return open_object(key); }));
  return std::make_unique<FileReader>(root_, key, std::move(object.file));
}

Result<std::string> PosixStore::get(const std::string& key, size_t limit) {
  DSEC_CHECK(check_key(key));
  return perform([&] { return read_object(key, limit); });
}

Result<ObjectStatus> PosixStore::status(const std::string& key) {
  DSEC_CHECK(check_key(key));
  DSEC_TRY(object, perform([&] { return open_object(key); }));
  return object.status;
}

Result<std::vector<std::string>> PosixStore::list(const std::string& prefix) {
  DSEC_CHECK(check_prefix(prefix));
  return perform([&]() -> Result<std::vector<std::string>> {
    std::vector<std::string> keys;
    DSEC_CHECK(collect(prefix, keys));
    std::ranges::sort(keys);
    // A name that is replaced during a listing can be in it twice.
    keys.erase(std::unique(keys.begin(), keys.end()), keys.end());
    return keys;
  });
}

Result<> PosixStore::put(const std::string& key, std::string_view bytes) {
  DSEC_CHECK(check_key(key));
  return perform([&]() -> Result<> {
    DSEC_TRY(draft, Draft::begin(root_, writer_));
    DSEC_CHECK(draft.fill(bytes));
    return draft.publish(key);
  });
}

Result<> PosixStore::put_file(const std::string& key, int file, const UploadProgress& progress) {
  DSEC_CHECK(check_key(key));
  UploadMeter meter(progress);
  auto stored = perform([&]() -> Result<> {
    DSEC_TRY(draft, Draft::begin(root_, writer_));
    DSEC_CHECK(draft.fill(file, meter));
    return draft.publish(key);
  });
  DSEC_CHECK(meter.verdict());
  return stored;
}

Result<bool> PosixStore::put_new(const std::string& key, std::string_view bytes) {
  DSEC_CHECK(check_key(key));
  return perform([&]() -> Result<bool> {
    DSEC_TRY(draft, Draft::begin(root_, writer_));
    DSEC_CHECK(draft.fill(bytes));
    DSEC_TRY(published, draft.publish_if_absent(key));
    if (published) {
      return true;
    }
    return holds_bytes(read_object(key, bytes.size()), key, bytes);
  });
}

Result<> PosixStore::remove(const std::string& key) {
  DSEC_CHECK(check_key(key));
  const KeyParts parts = split_key(key);
  return perform([&]() -> Result<> {
    const auto folder = open_folder(root_, parts.folder, IfMissing::fail);
    if (!folder) {
      return folder.error().code == Code::not_found ? ok() : Failure(folder.error());
    }
    refresh_name(folder->get(), parts.name);
    if (unlinkat(folder->get(), parts.name.c_str(), 0) < 0) {
      return errno == ENOENT || errno == EISDIR ? ok() : fail_errno("remove ", key);
    }
    // Empty folders stay: removing one would race with another node's writes into it.
    return sync_folder(folder->get());
  });
}

Result<> PosixStore::discard_unfinished(bool own) {
  return perform([&] { return discard_drafts(root_, own ? writer_ : ""); });
}

}  // namespace

std::unique_ptr<ObjectStore> open_posix_store(const std::string& root, const std::string& writer) {
  return std::make_unique<PosixStore>(root, writer);
}

}  // namespace dsec::store
