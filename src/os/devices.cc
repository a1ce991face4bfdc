#include "os/devices.h"

#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "os/file.h"
#include "os/mount.h"

namespace dsec {
namespace {

Result<> make_node(int folder, const DeviceNode& node) {
  if (const size_t slash = node.path.rfind('/'); slash != std::string::npos) {
    DSEC_CHECK(make_directories(folder, node.path.substr(0, slash), 0755));
  }
  const char* path = node.path.c_str();
  if (mknodat(folder, path, S_IFCHR, makedev(node.major, node.minor)) < 0 && errno != EEXIST) {
    return fail_errno("make /dev/", path);
  }
  DSEC_SYS(fchmodat(folder, path, 0666, 0), "open up /dev/", path);
  return {};
}

}  // namespace

Result<> fill_dev(int folder, std::span<const DeviceNode> extra) {
  const DeviceNode usual[] = {
      {"null", 1, 3},   {"zero", 1, 5},    {"full", 1, 7},
      {"random", 1, 8}, {"urandom", 1, 9}, {"tty", 5, 0},
  };
  constexpr std::pair<const char*, const char*> kLinks[] = {
      {"fd", "/proc/self/fd"},       {"stdin", "/proc/self/fd/0"}, {"stdout", "/proc/self/fd/1"},
      {"stderr", "/proc/self/fd/2"}, {"ptmx", "pts/ptmx"},
  };
  for (const auto nodes : {std::span<const DeviceNode>(usual), extra}) {
    for (const DeviceNode& node : nodes) {
      DSEC_CHECK(make_node(folder, node));
    }
  }
  for (const auto& [path, target] : kLinks) {
    DSEC_SYS(symlinkat(target, folder, path), "make /dev/", path);
  }
  DSEC_CHECK(make_directories(folder, "pts", 0755));
  return make_directories(folder, "shm", 0755);
}

Result<Fd> make_dev_mount(std::span<const DeviceNode> extra) {
  DSEC_TRY(context, own_fd(fsopen("tmpfs", FSOPEN_CLOEXEC), "make a tmpfs"));
  DSEC_SYS(fsconfig(context.get(), FSCONFIG_SET_STRING, "mode", "755", 0), "set a tmpfs's mode");
  DSEC_SYS(fsconfig(context.get(), FSCONFIG_CMD_CREATE, nullptr, nullptr, 0), "make a tmpfs");
  DSEC_TRY(mount, own_fd(fsmount(context.get(), FSMOUNT_CLOEXEC, MOUNT_ATTR_NOSUID), "mount /dev"));
  DSEC_CHECK(fill_dev(mount.get(), extra));
  DSEC_CHECK(restrict_mount(mount.get(), MOUNT_ATTR_RDONLY));
  return std::move(mount);
}

}  // namespace dsec
