#include "store/posix/draft.h"

#include <sys/stat.h>

#include <algorithm>
#include <cstdio>

#include "base/crypto.h"
#include "os/file.h"
#include "store/keys.h"
#include "store/posix/paths.h"

namespace dsec::store {
namespace {

constexpr size_t kRandomBytes = 12;

}  // namespace

Result<Draft> Draft::begin(const std::string& root, const std::string& writer) {
  DSEC_TRY(folder, open_folder(root, kDraftFolder, IfMissing::create));
  return Draft(root, std::move(folder), cat(writer, '.', random_hex(kRandomBytes)));
}

Draft::Draft(std::string root, Fd folder, std::string name)
    : root_(std::move(root)), folder_(std::move(folder)), name_(std::move(name)) {}

Draft::~Draft() {
  // Even after a rename, which leaves both names if they were links to one file.
  if (folder_) {
    unlinkat(folder_.get(), name_.c_str(), 0);
  }
}

Result<Fd> Draft::create() {
  DSEC_TRY(file, open_at(folder_.get(), name_, O_WRONLY | O_CREAT | O_EXCL, 0600));
  DSEC_CHECK(inherit_access(folder_.get(), file.get(), 0666));
  return std::move(file);
}

Result<> Draft::finish(Fd file) {
  // Not fdatasync, after which 3FS has not yet recorded the length.
  DSEC_SYS(fsync(file.get()), "sync a new object");
  DSEC_SYS(close(file.release()), "close a new object");
  return {};
}

Result<> Draft::fill(std::string_view bytes) {
  DSEC_TRY(file, create());
  DSEC_CHECK(write_all(file.get(), bytes));
  return finish(std::move(file));
}

Result<> Draft::fill(int source, UploadMeter& meter) {
  const std::string path = cat("/proc/thread-self/fd/", source);
  if (linkat(AT_FDCWD, path.c_str(), folder_.get(), name_.c_str(), AT_SYMLINK_FOLLOW) < 0) {
    return copy(source, meter);
  }
  struct stat status{};
  DSEC_SYS(fstat(source, &status), "examine the file to store");
  DSEC_CHECK(inherit_access(folder_.get(), source, 0666));
  DSEC_SYS(futimens(source, nullptr), "date a new object");
  DSEC_SYS(fsync(source), "sync a new object");
  return meter.reach(static_cast<uint64_t>(status.st_size));
}

Result<> Draft::copy(int source, UploadMeter& meter) {
  DSEC_TRY(file, create());
  std::vector<char> buffer(4 * kMiB);
  for (uint64_t copied = 0;;) {
    DSEC_TRY(count, read_at(source, copied, buffer));
    if (count == 0) {
      return finish(std::move(file));
    }
    DSEC_CHECK(write_all(file.get(), {buffer.data(), count}));
    copied += count;
    DSEC_CHECK(meter.reach(copied));
  }
}

Result<> Draft::publish(const std::string& key) {
  const auto [folder, name] = split_key(key);
  DSEC_TRY(target, open_folder(root_, folder, IfMissing::create));
  refresh_name(target.get(), name);
  DSEC_SYS(renameat(folder_.get(), name_.c_str(), target.get(), name.c_str()), "publish ", key);
  return sync_folder(target.get());
}

Result<bool> Draft::publish_if_absent(const std::string& key) {
  const auto [folder, name] = split_key(key);
  DSEC_TRY(target, open_folder(root_, folder, IfMissing::create));
  const bool linked = linkat(folder_.get(), name_.c_str(), target.get(), name.c_str(), 0) == 0;
  if (!linked && (errno == EPERM || errno == ENOTSUP || errno == ENOSYS)) {
    return fail_errno("publish ", key, " by a hard link, which the file system must allow");
  }
  if (!linked && errno != EEXIST) {
    return fail_errno("publish ", key);
  }
  // If it exists, an attempt whose answer was lost may have made it.
  DSEC_CHECK(sync_folder(target.get()));
  return linked;
}

Result<> discard_drafts(const std::string& root, const std::string& writer) {
  const auto folder = open_folder(root, kDraftFolder, IfMissing::fail);
  if (!folder) {
    return folder.error().code == Code::not_found ? ok() : Failure(folder.error());
  }
  DSEC_TRY(entries, read_folder(folder->get(), ""));
  const int64_t day_ago = (unix_millis() / 1000) - std::chrono::seconds(24h).count();
  for (const auto& [name, is_folder] : entries) {
    // The folder may have been someone else's before it was a store.
    const std::string_view tail = std::string_view(name).substr(name.rfind('.') + 1);
    if (tail.size() != 2 * kRandomBytes || tail.size() == name.size() ||
        tail.find_first_not_of("0123456789abcdef") != std::string_view::npos) {
      continue;
    }
    refresh_name(folder->get(), name);
    struct stat status{};
    if (is_folder || fstatat(folder->get(), name.c_str(), &status, 0) < 0) {
      continue;
    }
    const bool is_own = name.substr(0, name.rfind('.')) == writer;
    if ((is_own || status.st_mtime < day_ago) && unlinkat(folder->get(), name.c_str(), 0) < 0 &&
        errno != ENOENT) {
      return fail_errno("remove ", kDraftFolder, '/', name);
    }
  }
  return {};
}

}  // namespace dsec::store
