#include "agent/guest/file_service.h"

#include <dirent.h>
#include <linux/limits.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>

#include "agent/guest/guest.h"
#include "os/file.h"

namespace dsec::agent {
namespace {

constexpr uint64_t kSmallFile = 64 * kKiB;

Result<Fd> open_place(const protocol::Place& place, int flags) {
  DSEC_TRY(root, open_directory(AT_FDCWD, place.merged ? kRootFolder : kOwnDiskFolder + "/upper"));
  const open_how how{.flags = static_cast<uint64_t>(flags | O_NOFOLLOW | O_CLOEXEC),
                     .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV};
  return own_fd(syscall(SYS_openat2, root.get(), place.path.c_str(), &how, sizeof how), "open it");
}

// Without O_NONBLOCK, a lease that the sandbox holds would make this wait.
Result<Fd> open_for_reading(const protocol::Place& place) {
  return open_place(place, O_RDONLY | O_NOATIME | O_NONBLOCK);
}

std::vector<protocol::Attribute> xattrs_of(int handle) {
  const std::string path = cat("/proc/self/fd/", handle);
  static char names[XATTR_LIST_MAX];
  static char value[XATTR_SIZE_MAX];
  const ssize_t length = listxattr(path.c_str(), names, sizeof names);
  std::vector<protocol::Attribute> all;
  for (ssize_t at = 0; at < length; at += static_cast<ssize_t>(std::strlen(names + at)) + 1) {
    if (const ssize_t size = getxattr(path.c_str(), names + at, value, sizeof value); size >= 0) {
      all.push_back({names + at, std::string(value, static_cast<size_t>(size))});
    }
  }
  return all;
}

Result<protocol::Part> next_names(int folder, uint64_t offset) {
  DSEC_SYS(lseek(folder, static_cast<off_t>(offset), SEEK_SET), "seek");
  alignas(dirent64) static char buffer[64 * kKiB];
  const ssize_t size = getdents64(folder, buffer, sizeof buffer);
  DSEC_SYS(size, "list");
  protocol::Part part;
  for (ssize_t at = 0; at < size;) {
    const auto* entry = reinterpret_cast<const dirent64*>(buffer + at);
    at += entry->d_reclen;
    part.bytes.append(entry->d_name).push_back('\0');
    part.next_offset = static_cast<uint64_t>(entry->d_off);
  }
  return part;
}

Result<protocol::Part> next_data(int file, uint64_t offset) {
  const off_t data = lseek(file, static_cast<off_t>(offset), SEEK_DATA);
  if (data < 0 && errno == ENXIO) {
    return protocol::Part{};
  }
  DSEC_SYS(data, "seek");
  std::string bytes(protocol::kLargestChunk, '\0');
  DSEC_TRY(count, read_up_to(file, bytes.data(), bytes.size()));
  bytes.resize(count);
  return protocol::Part{static_cast<uint64_t>(data) + count, std::move(bytes)};
}

}  // namespace

Result<protocol::Found> look(const protocol::Look& request) {
  const auto handle = open_place(request.place, O_PATH);
  if (!handle) {
    const int reason = handle.error().os_error;
    const bool absent = reason == ENOENT || reason == ENOTDIR || reason == ELOOP ||
                        reason == EXDEV || reason == ENAMETOOLONG;
    return absent ? Result<protocol::Found>() : Failure(handle.error());
  }
  struct stat status{};
  DSEC_SYS(fstat(handle->get(), &status), "stat");
  protocol::Found found{status.st_mode,
                        status.st_uid,
                        status.st_gid,
                        static_cast<uint64_t>(status.st_size),
                        static_cast<uint64_t>(status.st_mtim.tv_sec),
                        static_cast<uint32_t>(status.st_mtim.tv_nsec),
                        status.st_dev,
                        status.st_ino,
                        status.st_nlink,
                        xattrs_of(handle->get())};
  found.ctime_s = static_cast<uint64_t>(status.st_ctim.tv_sec);
  found.ctime_ns = static_cast<uint32_t>(status.st_ctim.tv_nsec);
  if (S_ISLNK(status.st_mode)) {
    char target[PATH_MAX];
    const ssize_t size = readlinkat(handle->get(), "", target, sizeof target);
    DSEC_SYS(size, "read the link");
    found.content.assign(target, static_cast<size_t>(size));
  } else if (S_ISREG(status.st_mode) && found.size <= kSmallFile && !request.place.merged) {
    DSEC_TRY(file, open_for_reading(request.place));
    DSEC_TRY(content, read_all(file.get(), kSmallFile));
    found.content = std::move(content);
  }
  return found;
}

Result<protocol::Part> fetch(const protocol::Fetch& request) {
  DSEC_TRY(file, open_for_reading(request.place));
  struct stat status{};
  DSEC_SYS(fstat(file.get(), &status), "stat");
  return (S_ISDIR(status.st_mode) ? next_names : next_data)(file.get(), request.offset);
}

}  // namespace dsec::agent
