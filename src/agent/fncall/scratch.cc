#include "agent/fncall/scratch.h"

#include <fnmatch.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/stat.h>

#include <algorithm>

#include "agent/fncall/spare.h"
#include "os/counters.h"
#include "os/file.h"
#include "os/mount.h"
#include "os/tree.h"

namespace dsec::agent {
namespace {

// Root owns it, so that no call can change its mode or attributes.
Result<Fd> make_open_folder(const std::string& path) {
  DSEC_TRY(folder, ensure_directory(AT_FDCWD, path, 0700));
  DSEC_SYS(fchmod(folder.get(), 01777), "open up ", path);
  return std::move(folder);
}

Result<> place_file(int folder, const protocol::File& file) {
  for (size_t slash = file.path.find('/'); slash != std::string::npos;
       slash = file.path.find('/', slash + 1)) {
    const std::string parent = file.path.substr(0, slash);
    if (mkdirat(folder, parent.c_str(), 0755) == 0) {
      DSEC_SYS(fchownat(folder, parent.c_str(), kCaller, kCaller, 0), "give away a folder");
    } else if (errno != EEXIST) {
      return fail_errno("make a folder");
    }
  }
  const mode_t mode = file.executable ? 0755 : 0644;
  DSEC_TRY(made, open_at(folder, file.path, O_WRONLY | O_CREAT | O_TRUNC, mode));
  DSEC_SYS(fchown(made.get(), kCaller, kCaller), "give away a file");
  return write_all(made.get(), file.content);
}

// The word after `key` in the line of /proc/net/sockstat that starts with `line`.
std::string_view socket_count(std::string_view table, std::string_view line, std::string_view key) {
  const size_t at = table.find(key, table.find(line));
  const std::string_view rest = at == std::string_view::npos ? "" : table.substr(at + key.size());
  return rest.substr(0, rest.find_first_of(" \n"));
}

}  // namespace

Result<Scratch> Scratch::mount(uint64_t size_bytes) {
  const std::string top(protocol::kCallFolder);
  DSEC_CHECK(mount_new("tmpfs", "fncall", top, MS_NOSUID | MS_NODEV,
                       cat("mode=700,size=", size_bytes, ",nr_inodes=", size_bytes / 4096)));
  Scratch scratch;
  DSEC_TRY(work, make_open_folder(top + "/work"));
  scratch.folders_.push_back(std::move(work));
  for (const char* target : {"/tmp", "/var/tmp", "/dev/shm"}) {
    if (open_directory(AT_FDCWD, target)) {
      const std::string source = cat(top, "/", scratch.folders_.size());
      DSEC_TRY(folder, make_open_folder(source));
      DSEC_CHECK(bind_mount(source, target));
      scratch.folders_.push_back(std::move(folder));
    }
  }
  // POSIX message queues can be listed only as files. A kernel may be built without them.
  DSEC_CHECK(make_directories(AT_FDCWD, top + "/queues", 0700));
  if (const auto mounted = mount_new("mqueue", "mqueue", top + "/queues", 0)) {
    DSEC_TRY(queues, open_directory(AT_FDCWD, top + "/queues"));
    scratch.folders_.push_back(std::move(queues));
  } else if (mounted.error().os_error != ENODEV) {
    return Failure(mounted.error());
  }
  // Last, since it hides the rest.
  DSEC_CHECK(bind_mount(top + "/work", top));

  mount_attr sealed{.attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID};
  DSEC_SYS(mount_setattr(AT_FDCWD, "/", 0, &sealed, sizeof sealed), "make the root read-only");
  DSEC_TRY(counts, open_at(AT_FDCWD, "/proc/net/sockstat", O_RDONLY));
  scratch.socket_counts_ = std::move(counts);
  return scratch;
}

Result<> Scratch::place(const std::vector<protocol::File>& files) const {
  for (const protocol::File& file : files) {
    const auto placed = place_file(folders_.front().get(), file);
    if (!placed && placed.error().os_error == ENOSPC) {
      return fail(Code::too_large, "the call's files need more than half of its memory limit; ",
                  "raise memory_limit_mb");
    }
    DSEC_CHECK(placed);
  }
  return {};
}

Result<std::vector<protocol::File>> Scratch::collect(
    const std::vector<std::string>& patterns) const {
  const int folder = folders_.front().get();
  DSEC_TRY(names, list_directory(folder));
  std::vector<protocol::File> files;
  uint64_t room = protocol::kLargestArtefacts;
  for (const std::string& name : names) {
    const auto matches = [&](const std::string& pattern) {
      return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
    };
    struct stat status{};
    if (std::ranges::none_of(patterns, matches) ||
        fstatat(folder, name.c_str(), &status, AT_SYMLINK_NOFOLLOW) < 0 ||
        !S_ISREG(status.st_mode)) {
      continue;
    }
    if (std::cmp_greater(status.st_size, room) || files.size() == protocol::kMostArtefacts) {
      return fail(Code::too_large, "the compiler's output may be ",
                  protocol::kLargestArtefacts / kMiB, " MiB, in ", protocol::kMostArtefacts,
                  " files");
    }
    DSEC_TRY(content, read_file(folder, name, room));
    room -= content.size();
    files.push_back({name, std::move(content), (status.st_mode & S_IXUSR) != 0});
  }
  return files;
}

// A socket outlives its process while it lingers, or while it is in flight in another.
std::string Scratch::kernel_objects() const {
  shm_info segments{};
  msginfo queues{};
  seminfo semaphores{};
  shmctl(0, SHM_INFO, reinterpret_cast<shmid_ds*>(&segments));
  msgctl(0, MSG_INFO, reinterpret_cast<msqid_ds*>(&queues));
  semctl(0, 0, SEM_INFO, &semaphores);
  const std::string sockets = reread(socket_counts_.get());
  return cat(segments.used_ids, ' ', queues.msgpool, ' ', semaphores.semusz, ' ',
             socket_count(sockets, "sockets:", " used "), ' ',
             socket_count(sockets, "TCP:", " tw "));
}

Result<> Scratch::wipe() {
  for (const Fd& folder : folders_) {
    DSEC_TRY(names, list_directory(folder.get()));
    for (const std::string& name : names) {
      DSEC_CHECK(remove_tree(folder.get(), name));
    }
  }
  const std::string objects = kernel_objects();
  if (own_objects_.empty()) {
    own_objects_ = objects;
  }
  return objects == own_objects_ ? ok()
                                 : fail(Code::internal, "a call left sockets or IPC objects");
}

}  // namespace dsec::agent
