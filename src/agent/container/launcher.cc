#include "agent/container/launcher.h"

#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/securebits.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <csignal>

#include "agent/container/empty_root.h"
#include "agent/container/setup.h"
#include "agent/container/witness.h"
#include "os/devices.h"
#include "os/file.h"
#include "os/mount.h"
#include "os/process.h"

namespace dsec::agent {
namespace {

using protocol::kControlFd;

// The /dev and /sys that all containers share, read-only, and the folders that setup.cc mounts on.
Result<> make_template() {
  // Runtimes size themselves by these. The rest of /sys describes the host, and stays out.
  std::vector<Carried> carried;
  for (const char* path : {"/sys/devices/system/cpu", "/sys/devices/system/node",
                           "/sys/kernel/mm/transparent_hugepage"}) {
    carried.push_back({.from = path, .to = path, .optional = true});
  }
  DSEC_CHECK(enter_empty_root(carried));
  for (const char* path :
       {"/sys/fs/cgroup", "/stage/proc", "/stage/dev", "/stage/sys", "/stage/private"}) {
    DSEC_CHECK(make_directories(AT_FDCWD, path, 0755));
  }
  DSEC_TRY(dev, ensure_directory(AT_FDCWD, "/dev", 0755));
  DSEC_CHECK(fill_dev(dev.get()));
  for (const Carried& mount : carried) {
    if (access(mount.to.c_str(), F_OK) == 0) {
      DSEC_CHECK(make_read_only(mount.to));
    }
  }
  DSEC_SYS(mount(nullptr, "/", nullptr, MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NOSUID, nullptr),
           "make the template read-only");
  return {};
}

// Every container inherits this one copy, which saves compiling it to machine code for each.
// With CAP_SYS_ADMIN it needs no no_new_privs, which would break sudo and su.
Result<> install_filter(const std::string& policy, Fd& listener) {
  const auto install = [](const std::string& instructions, unsigned long flags) {
    const sock_fprog program{
        static_cast<unsigned short>(instructions.size() / sizeof(sock_filter)),
        reinterpret_cast<sock_filter*>(const_cast<char*>(instructions.data()))};
    return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);
  };
  // There can be one listener above a process, and whatever contains the server may have it.
  listener.reset(
      static_cast<int>(install(witness_instructions() + policy, SECCOMP_FILTER_FLAG_NEW_LISTENER)));
  if (!listener) {
    DSEC_SYS(install(policy, 0), "install the seccomp filter");
  }
  return {};
}

// The launcher keeps no copy, so without a witness the calls fail at once.
Result<> hand_over(Fd listener) {
  const std::vector<int> carried(listener ? 1 : 0, listener.get());
  return send_packet(kControlFd, wire::encode(protocol::Carry{}), carried);
}

Result<> prepare(const protocol::Launch& request, Fd& listener) {
  DSEC_CHECK(make_template());
  DSEC_SYS(setgroups(0, nullptr), "drop groups");
  DSEC_SYS(prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP), "keep capabilities across setuid");
  DSEC_CHECK(write_setting(AT_FDCWD, "/proc/self/oom_score_adj", cat(protocol::kSandboxOomScore)));
  if (request.merges_pages) {
    constexpr int kSetMemoryMerge = 67;  // It lasts through an exec from Linux 6.7.
    prctl(kSetMemoryMerge, 1, 0, 0, 0);
  }
  // Programs that close every possible descriptor crawl under a larger soft limit.
  DSEC_CHECK(lower_limit(RLIMIT_NOFILE, 65536, RLIM_INFINITY));
  // At one byte, and only at that, the kernel does not start the host's crash handler.
  DSEC_CHECK(lower_limit(RLIMIT_CORE, 1, 1));
  std::signal(SIGCHLD, SIG_IGN);
  return install_filter(request.seccomp_program, listener);
}

Result<> map_ids(pid_t pid, uint32_t first_id) {
  const std::string map = cat("0 ", first_id, " ", protocol::kIdsPerSandbox);
  DSEC_CHECK(write_setting(AT_FDCWD, cat("/proc/", pid, "/uid_map"), map));
  return write_setting(AT_FDCWD, cat("/proc/", pid, "/gid_map"), map);
}

// The kernel charges inotify instances, keys and the like to the user who made a namespace, so
// each is made by an id of its own. That id stays the agent's. It is not mapped inside, so no
// command can take it and with it the right to change the agent's limits or priority.
Result<pid_t> clone_as(uint32_t agent_uid) {
  DSEC_SYS(setresgid(agent_uid, agent_uid, agent_uid), "take group ", agent_uid);
  DSEC_SYS(setresuid(agent_uid, agent_uid, agent_uid), "take id ", agent_uid);
  auto pid = clone_process(CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNS);
  if (pid != 0 && (setresuid(0, 0, 0) < 0 || setresgid(0, 0, 0) < 0)) {
    _exit(1);
  }
  return pid;
}

Result<> spawn(protocol::Envelope envelope) {
  DSEC_TRY(request, wire::decode<protocol::Spawn>(envelope.frame));
  if (envelope.fds.size() != 1) {
    return fail(Code::internal, "Spawn must carry one socket");
  }
  DSEC_TRY(mapped, make_pipe());
  DSEC_TRY(pid, clone_as(request.agent_uid));
  if (pid == 0) {
    close(kControlFd);
    mapped.writer.reset();
    char go = 0;
    if (read(mapped.reader.get(), &go, 1) == 1) {
      mapped.reader.reset();
      std::ignore = run_container(std::move(envelope.fds[0]), request.shares_network);
    }
    _exit(1);
  }
  DSEC_CHECK(map_ids(pid, request.first_id));
  DSEC_CHECK(write_all(mapped.writer.get(), "!"));
  const protocol::Spawned answer{static_cast<uint32_t>(pid)};
  return send_packet(kControlFd, wire::encode(answer));
}

}  // namespace

Result<> run_launcher(const protocol::Launch& request) {
  std::signal(SIGPIPE, SIG_IGN);
  Fd listener;
  DSEC_CHECK(protocol::report(kControlFd, prepare(request, listener)));
  DSEC_CHECK(hand_over(std::move(listener)));
  while (true) {
    DSEC_TRY(envelope, protocol::receive_envelope(kControlFd, kNever));
    if (const auto spawned = spawn(std::move(envelope)); !spawned) {
      std::ignore = protocol::report(kControlFd, spawned);
    }
  }
}

}  // namespace dsec::agent
