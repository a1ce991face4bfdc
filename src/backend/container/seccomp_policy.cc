#include "backend/container/seccomp_policy.h"

#include <linux/falloc.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/netlink.h>
#include <netinet/in.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <memory>
#include <vector>

#include "os/file.h"

namespace dsec::container {
namespace {

// A name that this architecture lacks is skipped.
constexpr std::string_view kAllowed =
    // Files.
    "access chdir chmod chown chroot close close_range copy_file_range creat dup dup2 dup3 "
    "faccessat faccessat2 fadvise64 fchdir fchmod fchmodat fchmodat2 fchown fchownat fcntl "
    "fdatasync fgetxattr flistxattr flock fremovexattr fsetxattr fstat fstatfs fsync ftruncate "
    "futimesat getcwd getdents getdents64 getxattr inotify_add_watch inotify_init inotify_init1 "
    "inotify_rm_watch lchown lgetxattr link linkat listxattr llistxattr lremovexattr lseek "
    "lsetxattr lstat mkdir mkdirat mknod mknodat newfstatat open openat openat2 pipe pipe2 "
    "pread64 preadv preadv2 pwrite64 pwritev pwritev2 read readahead readlink readlinkat readv "
    "removexattr rename renameat renameat2 rmdir sendfile setxattr stat statfs statx "
    "symlink symlinkat sync_file_range syncfs truncate umask unlink unlinkat utime utimensat "
    "utimes write writev "
    // Memory.
    "brk get_mempolicy madvise mbind membarrier memfd_create mincore mlock mlock2 mlockall mmap "
    "mprotect mremap msync munlock munlockall munmap pkey_alloc pkey_free pkey_mprotect "
    "set_mempolicy "
    // Processes and threads.
    "arch_prctl clone3 execve execveat exit exit_group fork futex futex_waitv get_robust_list "
    "getcpu getpgid getpgrp getpid getppid getpriority getrlimit getrusage getsid gettid "
    "ioprio_get ioprio_set landlock_add_rule landlock_create_ruleset landlock_restrict_self "
    "personality pidfd_open process_vm_readv process_vm_writev ptrace rseq "
    "sched_get_priority_max sched_get_priority_min sched_getaffinity sched_getattr sched_getparam "
    "sched_getscheduler sched_rr_get_interval sched_setaffinity sched_setattr sched_setparam "
    "sched_setscheduler sched_yield seccomp set_robust_list set_tid_address setpgid setpriority "
    "setsid vfork wait4 waitid "
    // Users.
    "capget capset getegid geteuid getgid getgroups getresgid getresuid getuid setfsgid setfsuid "
    "setgid setgroups setregid setresgid setresuid setreuid setuid "
    // Signals and time.
    "alarm clock_getres clock_gettime clock_nanosleep getitimer gettimeofday kill nanosleep pause "
    "pidfd_send_signal restart_syscall rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo "
    "rt_sigreturn rt_sigsuspend rt_sigtimedwait rt_tgsigqueueinfo setitimer sigaltstack signalfd "
    "signalfd4 tgkill time timer_create timer_delete timer_getoverrun timer_gettime timer_settime "
    "timerfd_create timerfd_gettime timerfd_settime times tkill "
    // Waiting and sockets.
    "accept accept4 bind connect epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 "
    "epoll_wait eventfd eventfd2 getpeername getsockname getsockopt io_cancel io_destroy "
    "io_getevents io_pgetevents io_setup io_submit listen poll ppoll pselect6 recvfrom recvmmsg "
    "recvmsg select sendmmsg sendmsg sendto setsockopt shutdown "
    // System V and POSIX IPC, in the sandbox's own namespace.
    "mq_getsetattr mq_notify mq_open mq_timedreceive mq_timedsend mq_unlink msgctl msgget msgrcv "
    "msgsnd semctl semget semop semtimedop shmat shmctl shmdt shmget "
    // A container's own set-up runs under the filter too. Commands lack the capability for these.
    "mount mount_setattr move_mount pivot_root sethostname umount2 "
    // The machine.
    "getrandom sysinfo uname";

// Refused as they are to any unprivileged process, since ENOSYS would confuse their callers.
constexpr std::string_view kForbidden =
    "acct bpf clock_settime delete_module finit_module init_module perf_event_open reboot "
    "setdomainname setns settimeofday swapoff swapon syslog";

struct Rule {
  std::string_view call;
  uint32_t action;
  std::vector<scmp_arg_cmp> conditions;
};

scmp_arg_cmp equals(unsigned argument, uint64_t value) { return {argument, SCMP_CMP_EQ, value, 0}; }

scmp_arg_cmp masked(unsigned argument, uint64_t mask, uint64_t value) {
  return {argument, SCMP_CMP_MASKED_EQ, mask, value};
}

using Rules = std::vector<Rule>;

constexpr uint32_t kAllow = SCMP_ACT_ALLOW;
constexpr uint32_t kPretend = SCMP_ACT_ERRNO(0);

void add_process_rules(Rules& rules) {
  for (const std::string_view call : {"clone", "unshare"}) {
    rules.push_back({call, kAllow, {masked(0, CLONE_NEWUSER, 0)}});
    rules.push_back({call, SCMP_ACT_ERRNO(EPERM), {masked(0, CLONE_NEWUSER, CLONE_NEWUSER)}});
  }
  // With PR_SCHED_CORE, a sandbox could keep hardware threads idle. The last three are spelt in
  // ASCII: PR_SET_PTRACER, PR_SET_VMA and PR_GET_AUXV.
  constexpr uint64_t kSchedCore = 62;
  rules.push_back({"prctl", kAllow, {{0, SCMP_CMP_LT, kSchedCore, 0}}});
  rules.push_back({"prctl", kAllow, {masked(0, 0xffffffc0, 64)}});
  for (const uint64_t option : {63, 0x59616d61, 0x53564d41, 0x41555856}) {
    rules.push_back({"prctl", kAllow, {equals(0, option)}});
  }
  // A core limit of zero would have crashes piped to the host's handler; see the launcher.
  for (uint64_t resource = 0; resource < RLIM_NLIMITS; ++resource) {
    rules.push_back(
        {"setrlimit", resource == RLIMIT_CORE ? kPretend : kAllow, {equals(0, resource)}});
    if (resource != RLIMIT_CORE) {
      rules.push_back({"prlimit64", kAllow, {equals(1, resource)}});
    }
  }
  rules.push_back({"prlimit64", kAllow, {equals(1, RLIMIT_CORE), equals(2, 0)}});
  rules.push_back({"prlimit64", kPretend, {equals(1, RLIMIT_CORE), {2, SCMP_CMP_NE, 0, 0}}});
}

// Any other family or protocol could load a kernel module, or, like vsock, leave the namespace.
void add_socket_rules(Rules& rules) {
  constexpr uint64_t kTypeBits = 0xf;
  constexpr std::pair<int, int> kProtocols[] = {
      {SOCK_STREAM, 0},          {SOCK_STREAM, IPPROTO_TCP}, {SOCK_DGRAM, 0},
      {SOCK_DGRAM, IPPROTO_UDP}, {SOCK_DGRAM, IPPROTO_ICMP}, {SOCK_DGRAM, IPPROTO_ICMPV6},
  };
  rules.push_back({"socketpair", kAllow, {equals(0, AF_UNIX)}});
  rules.push_back({"socket", kAllow, {equals(0, AF_UNIX)}});
  for (const int family : {AF_INET, AF_INET6}) {
    rules.push_back({"socket", kAllow, {equals(0, family), masked(1, kTypeBits, SOCK_RAW)}});
    for (const auto& [type, protocol] : kProtocols) {
      rules.push_back(
          {"socket", kAllow, {equals(0, family), masked(1, kTypeBits, type), equals(2, protocol)}});
    }
  }
  for (const int protocol : {NETLINK_ROUTE, NETLINK_SOCK_DIAG, NETLINK_AUDIT}) {
    rules.push_back({"socket", kAllow, {equals(0, AF_NETLINK), equals(2, protocol)}});
  }
}

void add_file_rules(Rules& rules) {
  // Each block is a first request and a count. They cover terminals but for TIOCSETD, which loads
  // line disciplines; sockets but for bridges and VLANs; and the random device.
  constexpr std::pair<uint32_t, uint32_t> kRequestBlocks[] = {
      {0x5400, 32}, {0x5420, 2},  {0x5422, 1}, {0x5424, 4}, {0x5428, 8}, {0x5430, 16},
      {0x5440, 64}, {0x8900, 64}, {0x8942, 1}, {0x894b, 1}, {0x8970, 1}, {0x5200, 1},
  };
  for (const auto& [first, count] : kRequestBlocks) {
    rules.push_back({"ioctl", kAllow, {masked(1, 0x10000 - count, first)}});
  }
  for (const uint64_t request : {FS_IOC_GETFLAGS, FS_IOC_SETFLAGS, FS_IOC_FIEMAP, FICLONE}) {
    rules.push_back({"ioctl", kAllow, {masked(1, UINT32_MAX, request)}});
  }

  // Space allocated past a file's end escapes RLIMIT_FSIZE.
  constexpr uint64_t kSizeFlags = FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE;
  rules.push_back({"fallocate", kAllow, {masked(1, kSizeFlags, 0)}});
  rules.push_back({"fallocate", kAllow, {masked(1, kSizeFlags, kSizeFlags)}});
  rules.push_back(
      {"fallocate", SCMP_ACT_ERRNO(EOPNOTSUPP), {masked(1, kSizeFlags, FALLOC_FL_KEEP_SIZE)}});

  // It would flush every file system of the host. The sandbox's own needs none.
  rules.push_back({"sync", kPretend});
  // These can sleep holding a pipe's lock, and the agent's read of that pipe with them. On
  // EINVAL their callers fall back to read and write.
  for (const std::string_view call : {"splice", "tee", "vmsplice"}) {
    rules.push_back({call, SCMP_ACT_ERRNO(EINVAL)});
  }
}

// Drivers number their requests as they like. These are the families of KVM, of NVIDIA's devices
// (whose memory driver has none), of DRM, and of AMD's compute device.
void add_device_rules(Rules& rules) {
  constexpr uint64_t kFamily = 0xff00;
  for (const uint64_t family : {0xae00, 0x4600, 0x6400, 0x4b00}) {
    rules.push_back({"ioctl", kAllow, {masked(1, kFamily, family)}});
  }
  for (const uint64_t first : {0x0, 0x30000000}) {
    rules.push_back({"ioctl", kAllow, {masked(1, 0xffffff00, first)}});
  }
  constexpr uint64_t kUvmIs8Supported = 2047;
  rules.push_back({"ioctl", kAllow, {masked(1, UINT32_MAX, kUvmIs8Supported)}});
}

Rules make_rules(bool drives_devices) {
  Rules rules;
  for (const std::string_view call : split(kAllowed, ' ')) {
    rules.push_back({call, kAllow});
  }
  for (const std::string_view call : split(kForbidden, ' ')) {
    rules.push_back({call, SCMP_ACT_ERRNO(EPERM)});
  }
  add_process_rules(rules);
  add_socket_rules(rules);
  add_file_rules(rules);
  if (drives_devices) {
    add_device_rules(rules);
  }
  return rules;
}

}  // namespace

Result<std::string> compile_seccomp_policy(bool drives_devices) {
  const std::unique_ptr<void, void (*)(void*)> filter(seccomp_init(SCMP_ACT_ERRNO(ENOSYS)),
                                                      seccomp_release);
  constexpr uint32_t kBinaryTree = 2;
  if (!filter || seccomp_attr_set(filter.get(), SCMP_FLTATR_CTL_OPTIMIZE, kBinaryTree) < 0 ||
      seccomp_attr_set(filter.get(), SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS) < 0) {
    return fail(Code::unsupported, "libseccomp cannot make a filter for this kernel");
  }
  for (const Rule& rule : make_rules(drives_devices)) {
    const int number = seccomp_syscall_resolve_name(std::string(rule.call).c_str());
    if (number >= 0 && seccomp_rule_add_array(filter.get(), rule.action, number,
                                              rule.conditions.size(), rule.conditions.data()) < 0) {
      return fail(Code::internal, "libseccomp refuses the rule for ", rule.call);
    }
  }
  DSEC_TRY(file, own_fd(memfd_create("seccomp", MFD_CLOEXEC), "make a memfd"));
  if (seccomp_export_bpf(filter.get(), file.get()) < 0) {
    return fail(Code::internal, "libseccomp cannot compile the filter");
  }
  DSEC_SYS(lseek(file.get(), 0, SEEK_SET), "rewind the filter");
  return read_all(file.get(), 32 * kKiB);
}

}  // namespace dsec::container
