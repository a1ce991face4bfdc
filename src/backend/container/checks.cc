#include "backend/container/checks.h"

#include <linux/capability.h>
#include <linux/magic.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <sys/vfs.h>

#include "backend/container/cgroup_layout.h"
#include "backend/container/project_quota.h"
#include "os/counters.h"
#include "os/file.h"

namespace dsec {
namespace {

using Verdict = Check::Verdict;

Check require(std::string name, bool met, std::string if_met, std::string if_not,
              Verdict otherwise = Verdict::failed) {
  return {std::move(name), met ? Verdict::ok : otherwise, std::move(met ? if_met : if_not)};
}

std::string kernel_release() {
  utsname names{};
  uname(&names);
  return names.release;
}

bool kernel_is_at_least(int major, int minor) {
  const std::string release = kernel_release();
  const auto parts = split(std::string_view(release).substr(0, release.find_first_of("-+")), '.');
  return parts.size() >= 2 &&
         std::pair(parse_number<int>(parts[0]).value_or(0),
                   parse_number<int>(parts[1]).value_or(0)) >= std::pair(major, minor);
}

Check check_root() {
  if (geteuid() != 0) {
    return {"root", Verdict::failed,
            "dsec makes namespaces and mounts, which needs root; use sudo"};
  }
  const std::string status = read_file(AT_FDCWD, "/proc/self/status").value_or("");
  const size_t field = std::min(status.find("CapEff:\t"), status.size() - 8) + 8;
  const auto capabilities = parse_number<uint64_t>(status.substr(field, 16), 16).value_or(0);
  return require("root", (capabilities >> CAP_SYS_ADMIN & 1) != 0, "yes",
                 "this root lacks CAP_SYS_ADMIN; in a container, run it as privileged");
}

// Asking for a file system loads its module, where the caller may do that.
Check check_filesystem(const char* type, const char* option) {
  const Fd context(fsopen(type, FSOPEN_CLOEXEC));
  const std::string known = read_file(AT_FDCWD, "/proc/filesystems").value_or("");
  const bool present = context || known.find(cat("\t", type, "\n")) != std::string::npos;
  return require(
      type, present, "present",
      cat("not in the kernel; run \"modprobe ", type, "\", or use a kernel with ", option));
}

Check check_cgroups() {
  const auto found = container::find_hierarchies();
  const auto usable =
      found.and_then([](const auto& all) { return container::check_root_is_free(all[0]); });
  if (!usable) {
    return {"cgroups", Verdict::failed, usable.error().message};
  }
  return require("cgroups", geteuid() != 0 || access(found->front().mount_point.c_str(), W_OK) == 0,
                 found->size() == 1 ? "v2" : "v1 controllers beside a v2 tree",
                 "they are mounted read-only; in a container, run it as privileged");
}

Check check_layer_mounts() {
  const bool has_loop = access("/dev/loop-control", F_OK) == 0;
  return require("layer mounts", kernel_is_at_least(6, 13) || has_loop,
                 kernel_is_at_least(6, 13) ? "from files, where the kernel is built for it"
                                           : "through loop devices",
                 "before Linux 6.13 they need loop devices; run \"modprobe loop\"");
}

Check check_state_directory(std::string path) {
  struct statfs filesystem{};
  while (statfs(path.c_str(), &filesystem) < 0 && path.size() > 1) {
    path.resize(std::max<size_t>(path.rfind('/'), 1));
  }
  const auto type = static_cast<uint32_t>(filesystem.f_type);
  const std::string fix = "; give --state-dir a folder on a local ext4, XFS or Btrfs file system";
  if (type == OVERLAYFS_SUPER_MAGIC || type == NFS_SUPER_MAGIC || type == FUSE_SUPER_MAGIC) {
    return {"state directory", Verdict::failed,
            cat(path, " cannot hold an overlay's changes", fix)};
  }
  const uint64_t free = filesystem.f_bavail * static_cast<uint64_t>(filesystem.f_bsize);
  const auto folder = open_directory(AT_FDCWD, path);
  const bool has_quotas = folder && container::enforces_project_quotas(folder->get());
  return require("state directory",
                 type == EXT4_SUPER_MAGIC || type == XFS_SUPER_MAGIC || type == BTRFS_SUPER_MAGIC,
                 cat(path, " has ", free / kGiB, " GiB free; disk limits are ",
                     has_quotas ? "project quotas" : "watched, with no project quotas"),
                 cat(path, " is on a file system that dsec is not tested on", fix),
                 Verdict::warning);
}

Check check_number(const char* name, const char* setting, uint64_t enough, Verdict otherwise) {
  const uint64_t value = read_number(AT_FDCWD, cat("/proc/sys/", setting)).value_or(0);
  return require(name, value >= enough, cat("up to ", value),
                 cat("only ", value, "; raise it with \"sysctl ", setting, "=", enough, "\""),
                 value == 0 ? otherwise : Verdict::warning);
}

Check check_descriptors() {
  constexpr rlim_t kEnough = 16384;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return require("descriptors", limit.rlim_max >= kEnough, cat("up to ", limit.rlim_max),
                 cat("only ", limit.rlim_max, ", which bounds the commands in flight; raise the ",
                     "hard limit to ", kEnough, " or more"),
                 Verdict::warning);
}

}  // namespace

std::vector<Check> check_container_support(const std::string& state_directory) {
  return {
      check_root(),
      require("kernel", kernel_is_at_least(5, 19), kernel_release(),
              cat(kernel_release(), " is too old; id-mapped overlay layers need Linux 5.19")),
      check_cgroups(),
      check_number("user namespaces", "user/max_user_namespaces", 16384, Verdict::failed),
      require("seccomp", access("/proc/sys/kernel/seccomp", F_OK) == 0, "present",
              "not in the kernel; use one with CONFIG_SECCOMP_FILTER"),
      check_filesystem("overlay", "CONFIG_OVERLAY_FS"),
      check_filesystem("erofs", "CONFIG_EROFS_FS"),
      check_layer_mounts(),
      check_state_directory(state_directory),
      check_descriptors(),
  };
}

}  // namespace dsec
