#include "agent/files/single_file.h"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <climits>
#include <cstdio>

#include "agent/files/inside.h"
#include "base/scope_exit.h"
#include "os/file.h"

namespace dsec::agent {
namespace {

char copy_buffer[kCopySize];

Result<> require_regular(const struct stat& status, const std::string& path) {
  if (S_ISDIR(status.st_mode)) {
    return fail(Code::invalid_request, quote(path), " is a folder; use the folders route");
  }
  if (!S_ISREG(status.st_mode)) {
    return fail(Code::invalid_request, quote(path), " is not a regular file");
  }
  return {};
}

// EIO from the sandbox's root is the platform's fault. From a link into /proc it is not.
void excuse_io_error(int file) {
  const int reason = errno;
  struct statfs filesystem{};
  const bool on_root =
      fstatfs(file, &filesystem) == 0 && filesystem.f_type == OVERLAYFS_SUPER_MAGIC;
  errno = reason == EIO && !on_root ? EINVAL : reason;
}

std::string parent_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

// Where a write to `path` lands, as a shell's redirection would find it.
std::string follow_links(std::string path) {
  constexpr int kMostLinks = 40;
  char target[PATH_MAX];
  for (int count = 0; count < kMostLinks; ++count) {
    const ssize_t size = readlink(path.c_str(), target, sizeof target);
    if (size <= 0) {
      break;
    }
    path = cat(target[0] == '/' ? "" : parent_of(path), std::string_view(target, size));
  }
  return path;
}

Result<> overwrite(ByteSource& source, const std::string& path, std::optional<mode_t> mode) {
  DSEC_TRY(file, open_inside(path, O_WRONLY | O_TRUNC));
  DSEC_CHECK(copy_into(file.get(), source, path));
  if (mode) {
    DSEC_SYS(fchmod(file.get(), *mode), "set the mode of ", quote(path));
  }
  return {};
}

}  // namespace

Result<> copy_into(int file, ByteSource& source, const std::string& path) {
  while (true) {
    DSEC_TRY(count, source.read(copy_buffer));
    if (count == 0) {
      return {};
    }
    if (const auto written = write_all(file, {copy_buffer, count}); !written) {
      errno = written.error().os_error;
      excuse_io_error(file);
      return fail_errno("write ", quote(path));
    }
  }
}

Result<uint64_t> copy_from(int file, ByteSink& sink, uint64_t most, const std::string& path) {
  uint64_t copied = 0;
  while (copied < most) {
    const ssize_t count = read(file, copy_buffer, std::min<uint64_t>(most - copied, kCopySize));
    if (count < 0) {
      excuse_io_error(file);
      return fail_errno("read ", quote(path));
    }
    if (count == 0) {
      break;
    }
    DSEC_CHECK(sink.write({copy_buffer, static_cast<size_t>(count)}));
    copied += static_cast<uint64_t>(count);
  }
  return copied;
}

Result<> send_file(const std::string& path, ByteSink& sink) {
  DSEC_TRY(file, open_inside(path, O_RDONLY));
  struct stat status{};
  DSEC_SYS(fstat(file.get(), &status), quote(path));
  DSEC_CHECK(require_regular(status, path));
  // A growing file is cut where it was. Files in /proc have no size, and some never end.
  const auto size = static_cast<uint64_t>(status.st_size);
  DSEC_CHECK(copy_from(file.get(), sink, size > 0 ? size : 16 * kMiB, path));
  return {};
}

Result<> receive_file(ByteSource& source, const std::string& path, std::optional<mode_t> mode) {
  const std::string target = follow_links(path);
  if (target.ends_with('/')) {
    return fail(Code::invalid_request, quote(path), " names a folder; add the file's name");
  }
  struct stat old{};
  const bool exists = lstat(target.c_str(), &old) == 0;
  if (exists) {
    DSEC_CHECK(require_regular(old, path));
    DSEC_SYS(access(target.c_str(), W_OK), "write ", quote(path));
  } else if (errno != ENOENT) {
    return fail_errno("write ", quote(path));
  }
  DSEC_CHECK(make_directories(AT_FDCWD, parent_of(target), 0755));

  std::string draft = cat(parent_of(target), kDraftPrefix, "XXXXXX");
  const Fd file(mkostemp(draft.data(), O_CLOEXEC));
  if (!file) {
    return exists ? overwrite(source, target, mode) : fail_errno("write ", quote(path));
  }
  ScopeExit remove_draft([&] { unlink(draft.c_str()); });
  if (exists && fchown(file.get(), old.st_uid, old.st_gid) < 0) {
    return overwrite(source, target, mode);  // Replacing it would change its owner.
  }
  DSEC_CHECK(copy_into(file.get(), source, path));
  DSEC_SYS(fchmod(file.get(), mode.value_or(exists ? old.st_mode & 07777 : 0644)), quote(path));
  DSEC_SYS(rename(draft.c_str(), target.c_str()), "write ", quote(path));
  remove_draft.cancel();
  return {};
}

}  // namespace dsec::agent
