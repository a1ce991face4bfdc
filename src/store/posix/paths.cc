#include "store/posix/paths.h"

#include <dirent.h>
#include <sys/stat.h>

#include <optional>

#include "os/file.h"
#include "store/attempts.h"
#include "store/keys.h"

namespace dsec::store {
namespace {

bool is_missing(const Error& error) {
  return error.os_error == ENOENT || error.os_error == ENOTDIR;
}

Result<Fd> open_root(const std::string& root) {
  refresh_name(AT_FDCWD, root);
  auto opened = open_directory(AT_FDCWD, root);
  if (!opened && opened.error().os_error == ENOENT) {
    return fail_as(ENOENT, "its folder is missing; check that its file system is mounted");
  }
  return opened;
}

Result<Fd> make_folder(int parent, const std::string& name) {
  const bool is_new = mkdirat(parent, name.c_str(), 0700) == 0;
  if (!is_new && errno != EEXIST) {
    return fail_errno("make folder ", name);
  }
  refresh_name(parent, name);
  DSEC_TRY(folder, open_directory(parent, name));
  if (is_new) {
    DSEC_CHECK(inherit_access(parent, folder.get(), S_ISGID | 0777));
    DSEC_CHECK(sync_folder(parent));
  }
  return std::move(folder);
}

Result<Fd> open_refreshed(int folder, const std::string& name, int flags) {
  refresh_name(folder, name);
  return open_at(folder, name, O_RDONLY | flags);
}

// NFS and libfuse give these names to deleted files that are still open.
bool is_deleted(std::string_view name) {
  return name.starts_with(".nfs") || name.starts_with(".fuse_hidden");
}

// For file systems whose listings have no types. DT_UNKNOWN if it has gone.
Result<unsigned char> look_up_type(int folder, const std::string& name) {
  refresh_name(folder, name);
  struct stat status{};
  if (fstatat(folder, name.c_str(), &status, 0) == 0) {
    return IFTODT(status.st_mode);
  }
  if (errno != ENOENT) {
    return fail_errno("examine ", name);
  }
  return DT_UNKNOWN;
}

}  // namespace

void refresh_name(int folder, const std::string& name) {
  // The new name of a link is looked up with LOOKUP_EXCL, for which FUSE ignores its cache. The
  // call then fails, since no folder can be linked. It needs no right to write.
  std::ignore = linkat(AT_FDCWD, "/", folder, name.c_str(), 0);
}

Result<Fd> open_folder(const std::string& root, const std::string& folder, IfMissing if_missing) {
  DSEC_TRY(current, open_root(root));
  if (folder.empty()) {
    return std::move(current);
  }
  // Each folder is really opened, not just passed through: that is when NFS checks its names.
  for (const std::string_view part : split(folder, '/')) {
    const std::string name(part);
    auto next = open_refreshed(current.get(), name, O_DIRECTORY);
    if (!next && is_missing(next.error())) {
      if (if_missing == IfMissing::fail) {
        return fail(Code::not_found, "no folder ", folder);
      }
      next = make_folder(current.get(), name);
    }
    if (!next) {
      return next;
    }
    current = std::move(*next);
  }
  return std::move(current);
}

Result<Fd> open_current(const std::string& root, const std::string& key) {
  const auto [folder, name] = split_key(key);
  // The last name is refreshed even if it is cached as present, since 3FS opens a replaced file
  // without complaint. A stale folder shows as a miss, so folders are refreshed only after one.
  if (const auto parent = open_directory(AT_FDCWD, cat(root, '/', folder))) {
    if (auto opened = open_refreshed(parent->get(), name, 0)) {
      return opened;
    }
  }
  const auto parent = open_folder(root, folder, IfMissing::fail);
  if (!parent && parent.error().code != Code::not_found) {
    return Failure(parent.error());
  }
  if (parent) {
    auto opened = open_refreshed(parent->get(), name, 0);
    if (opened || !is_missing(opened.error())) {
      return opened;
    }
  }
  return fail(Code::not_found, "no object ", key);
}

Result<> inherit_access(int folder, int created, mode_t rights) {
  struct stat outer{};
  struct stat inner{};
  DSEC_SYS(fstat(folder, &outer), "examine a folder");
  DSEC_SYS(fstat(created, &inner), "examine a new file");
  const mode_t wanted = (outer.st_mode | S_IRWXU) & rights;
  // Some file systems have one mode for everything, and refuse to change it.
  if ((inner.st_mode & ALLPERMS) != wanted && fchmod(created, wanted) < 0 && errno != EPERM &&
      errno != ENOTSUP && errno != ENOSYS) {
    return fail_errno("set the mode of a new file");
  }
  return {};
}

Result<> sync_folder(int folder) {
  // Where every change of a name is a transaction, there may be no such call.
  if (fsync(folder) < 0 && errno != EINVAL && errno != ENOTSUP && errno != ENOSYS) {
    return fail_errno("sync a folder");
  }
  return {};
}

Result<std::vector<FolderEntry>> read_folder(int folder, std::string_view stem) {
  std::vector<FolderEntry> entries;
  alignas(dirent64) char buffer[32 * kKiB];
  while (true) {
    const ssize_t size = getdents64(folder, buffer, sizeof buffer);
    DSEC_SYS(size, "list a folder");
    if (size == 0) {
      return entries;
    }
    for (ssize_t offset = 0; offset < size;) {
      const auto* entry = reinterpret_cast<const dirent64*>(buffer + offset);
      offset += entry->d_reclen;
      const std::string_view name = entry->d_name;
      if (!name.starts_with(stem) || !is_key_part(name) || is_deleted(name)) {
        continue;
      }
      unsigned char type = entry->d_type;
      if (type == DT_UNKNOWN) {
        DSEC_TRY(found, look_up_type(folder, entry->d_name));
        type = found;
      }
      if (type == DT_REG || type == DT_DIR) {
        entries.push_back({entry->d_name, type == DT_DIR});
      }
    }
  }
}

Result<size_t> read_at(int file, uint64_t offset, std::span<char> buffer) {
  size_t filled = 0;
  while (filled < buffer.size()) {
    const auto position = static_cast<off_t>(offset + filled);
    const ssize_t count =
        TEMP_FAILURE_RETRY(pread(file, buffer.data() + filled, buffer.size() - filled, position));
    DSEC_SYS(count, "read at byte ", position);
    if (count == 0) {
      break;
    }
    filled += static_cast<size_t>(count);
  }
  return filled;
}

}  // namespace dsec::store
