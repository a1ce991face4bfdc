#include "agent/container/empty_root.h"

#include <sched.h>

#include <vector>

#include "os/file.h"
#include "os/mount.h"

namespace dsec::agent {

Result<> enter_empty_root(std::span<const Carried> carried) {
  DSEC_SYS(unshare(CLONE_NEWNS), "make a mount namespace");
  DSEC_SYS(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "make mounts private");

  // Any folder would do to build the root on. This one exists, and nothing is carried from it.
  const std::string root = "/proc";
  DSEC_CHECK(mount_new("tmpfs", "dsec", root, MS_NOSUID, "mode=755"));
  DSEC_CHECK(make_directories(AT_FDCWD, root + "/proc", 0755));
  DSEC_CHECK(mount_new("proc", "proc", root + "/proc", MS_NOSUID | MS_NODEV | MS_NOEXEC));
  for (const Carried& mount : carried) {
    if (mount.optional && access(mount.from.c_str(), F_OK) < 0) {
      continue;
    }
    DSEC_TRY(copy, clone_mount(mount.from, mount.recursive));
    DSEC_CHECK(make_directories(AT_FDCWD, root + mount.to, 0755));
    DSEC_CHECK(attach_mount(copy.get(), AT_FDCWD, root + mount.to));
  }
  return pivot_into(root);
}

}  // namespace dsec::agent
