#include "os/mount.h"

#include <linux/loop.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "os/file.h"

namespace dsec {

Result<> mount_new(const char* type, const std::string& source, const std::string& target,
                   unsigned long flags, const std::string& options) {
  DSEC_SYS(mount(source.c_str(), target.c_str(), type, flags, options.c_str()), "mount ", type,
           " at ", target);
  return {};
}

Result<> bind_mount(const std::string& source, const std::string& target) {
  DSEC_SYS(mount(source.c_str(), target.c_str(), nullptr, MS_BIND | MS_REC, nullptr), "bind ",
           source, " at ", target);
  return {};
}

Result<Fd> clone_mount(const std::string& path, bool recursive) {
  const unsigned flags = OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | (recursive ? AT_RECURSIVE : 0);
  return own_fd(open_tree(AT_FDCWD, path.c_str(), flags), "copy the mount ", path);
}

Result<> attach_mount(int mount, int directory, const std::string& path) {
  DSEC_SYS(move_mount(mount, "", directory, path.c_str(), MOVE_MOUNT_F_EMPTY_PATH),
           "attach a mount at ", path);
  return {};
}

Result<> make_read_only(const std::string& path) {
  mount_attr attributes{};
  attributes.attr_set = MOUNT_ATTR_RDONLY;
  DSEC_SYS(mount_setattr(AT_FDCWD, path.c_str(), AT_RECURSIVE, &attributes, sizeof attributes),
           "make ", path, " read-only");
  return {};
}

Result<> restrict_mount(int mount, uint64_t flags) {
  mount_attr attributes{};
  attributes.attr_set = flags;
  attributes.propagation = MS_PRIVATE;
  DSEC_SYS(mount_setattr(mount, "", AT_EMPTY_PATH, &attributes, sizeof attributes),
           "restrict a mount");
  return {};
}

Result<> map_mount_ids(int mount, int user_namespace) {
  mount_attr attributes{};
  attributes.attr_set = MOUNT_ATTR_IDMAP;
  attributes.userns_fd = static_cast<uint64_t>(user_namespace);
  DSEC_SYS(mount_setattr(mount, "", AT_EMPTY_PATH, &attributes, sizeof attributes),
           "map a mount's ids");
  return {};
}

Result<> pivot_into(const std::string& path) {
  DSEC_SYS(chdir(path.c_str()), "enter ", path);
  // This stacks the old root on the new one, from where it can be dropped.
  DSEC_SYS(syscall(SYS_pivot_root, ".", "."), "pivot into ", path);
  DSEC_SYS(umount2(".", MNT_DETACH), "drop the old root");
  DSEC_SYS(chdir("/"), "enter the new root");
  return {};
}

Result<LoopDevice> attach_read_only_loop(int file) {
  DSEC_TRY(control, open_at(AT_FDCWD, "/dev/loop-control", O_RDWR));
  loop_config config{};
  config.fd = static_cast<uint32_t>(file);
  config.info.lo_flags = LO_FLAGS_READ_ONLY | LO_FLAGS_AUTOCLEAR;
  config.block_size = 4096;  // Direct reads need at least the size of the file's own disk.
  // Another program can take the free device between the two calls.
  constexpr int kAttempts = 100;
  for (int attempt = 1;; ++attempt) {
    const int number = ioctl(control.get(), LOOP_CTL_GET_FREE);
    DSEC_SYS(number, "find a free loop device");
    std::string path = cat("/dev/loop", number);
    DSEC_TRY(device, open_at(AT_FDCWD, path, O_RDONLY));
    if (ioctl(device.get(), LOOP_CONFIGURE, &config) == 0) {
      ioctl(device.get(), LOOP_SET_DIRECT_IO, 1UL);
      return LoopDevice{std::move(device), std::move(path)};
    }
    if (errno != EBUSY || attempt == kAttempts) {
      return fail_errno("set up ", path);
    }
  }
}

}  // namespace dsec
