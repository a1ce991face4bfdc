// Users and groups, read from the image's own files without its libc.
#pragma once

#include <linux/capability.h>
#include <sys/types.h>

#include <string>
#include <vector>

#include "base/result.h"

namespace dsec::agent {

// What root holds inside. Above all, not CAP_SYS_ADMIN, CAP_SYS_PTRACE or CAP_SYS_RESOURCE.
constexpr uint64_t kRootCapabilities =
    1ULL << CAP_CHOWN | 1ULL << CAP_DAC_OVERRIDE | 1ULL << CAP_FOWNER | 1ULL << CAP_FSETID |
    1ULL << CAP_KILL | 1ULL << CAP_SETGID | 1ULL << CAP_SETUID | 1ULL << CAP_SETPCAP |
    1ULL << CAP_NET_BIND_SERVICE | 1ULL << CAP_NET_RAW | 1ULL << CAP_SYS_CHROOT |
    1ULL << CAP_MKNOD | 1ULL << CAP_AUDIT_WRITE | 1ULL << CAP_SETFCAP;

struct User {
  uid_t uid = 0;
  gid_t gid = 0;
  std::vector<gid_t> groups;
  std::string name;  // Empty if the uid has no entry.
  std::string home = "/";
  std::string shell;
};

// `spec` is USER or USER:GROUP, each a name or a number. Empty means root.
Result<User> resolve_user(std::string_view spec, std::string_view passwd, std::string_view group);

// The same, by /etc/passwd and /etc/group as they are now.
Result<User> find_user(std::string_view spec);

// For a forked child.
Result<> become(const User& user, bool owns_kernel = false);

}  // namespace dsec::agent
