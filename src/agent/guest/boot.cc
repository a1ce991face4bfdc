#include "agent/guest/boot.h"

#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>

#include "agent/guest/interface.h"
#include "agent/guest/micro_machine.h"
#include "agent/protocol/startup.h"
#include "agent/runtime/agent.h"
#include "os/file.h"
#include "os/process.h"

namespace dsec::agent {
namespace {

Result<> limit_work(int work, const protocol::Boot& request) {
  DSEC_CHECK(write_setting(work, "memory.max", cat(request.memory_bytes)));
  std::ignore = write_setting(work, "memory.swap.max", "0");
  if (request.cpu_millis % 1000 != 0) {
    DSEC_CHECK(write_setting(work, "cpu.max", cat(request.cpu_millis * 100)));
  }
  DSEC_CHECK(write_setting(work, "pids.max", cat(request.pids + protocol::kSpareProcesses)));
  return write_setting(work, "cgroup.subtree_control", "+pids");
}

// Takes up all free space but the limit, with a file that has no name and is never written.
Fd make_ballast(uint64_t disk_bytes) {
  struct statvfs disk{};
  Fd file = open_at(AT_FDCWD, "/", O_TMPFILE | O_WRONLY, 0600).value_or(Fd());
  if (file && fstatvfs(file.get(), &disk) == 0 && disk.f_bavail * disk.f_frsize > disk_bytes) {
    fallocate(file.get(), 0, 0, static_cast<off_t>(disk.f_bavail * disk.f_frsize - disk_bytes));
  }
  return file;
}

// It can sleep holding a pipe's lock, and the agent's read of that pipe with it. On EINVAL its
// callers fall back to read and write.
Result<> refuse_splice() {
  sock_filter filter[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, arch)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, AUDIT_ARCH_X86_64, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_splice, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EINVAL),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  const sock_fprog program{std::size(filter), filter};
  DSEC_SYS(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW, &program),
           "install the seccomp filter");
  return {};
}

Result<PrivateFiles> join_system() {
  DSEC_SYS(prctl(PR_SET_CHILD_SUBREAPER, 1), "become a reaper");
  DSEC_SYS(chdir("/"), "enter /");
  DSEC_TRY(shells, ensure_directory(AT_FDCWD, "/run/dsec/shells", 0711));
  return PrivateFiles{.shell_folder = std::move(shells)};
}

Result<Surroundings> prepare(const Guest& guest, const protocol::Boot& request) {
  DSEC_SYS(setsid(), "start a session");
  DSEC_CHECK(refuse_splice());
  // An allocation past the limit then ends as it does in a container on a large host.
  DSEC_CHECK(write_setting(AT_FDCWD, "/proc/sys/vm/overcommit_memory", "1"));
  DSEC_TRY(work, ensure_directory(guest.cgroup.get(), "work", 0755));
  DSEC_CHECK(limit_work(work.get(), request));
  DSEC_TRY(oom_counter, open_at(work.get(), "memory.events", O_RDONLY));
  DSEC_TRY(memory_stat, open_at(work.get(), "memory.stat", O_RDONLY));
  DSEC_TRY(pids_current, open_at(work.get(), "pids.current", O_RDONLY));
  DSEC_TRY(listener, listen_at(kAgentSocket));
  DSEC_TRY(files, guest.kind == GuestKind::micro ? enter_root(request) : join_system());
  DSEC_TRY(user, complete_image(request.user, request.workdir));
  return Surroundings{
      .workdir = request.workdir,
      .user = request.user,
      .first_user = std::move(user),
      .memory_bytes = request.memory_bytes,
      .disk_bytes = request.disk_bytes,
      .pids = request.pids,
      .owns_kernel = true,
      .listener = std::move(listener),
      .work_cgroup = std::move(work),
      .oom_counter = std::move(oom_counter),
      .memory_stat = std::move(memory_stat),
      .pids_current = std::move(pids_current),
      .meminfo = std::move(files.meminfo),
      .shell_folder = std::move(files.shell_folder),
  };
}

Result<> become_agent(const Guest& guest, const protocol::Boot& request, Fd report) {
  const auto [low, high] = std::minmax({report.get(), guest.cgroup.get()});
  const int kept[] = {low, high};
  close_others(kept);
  auto surroundings = prepare(guest, request);
  const Fd ballast = guest.kind == GuestKind::full ? make_ballast(request.disk_bytes) : Fd();
  DSEC_CHECK(protocol::report(report.get(), surroundings.map([](const Surroundings&) {})));
  report.reset();
  return run_agent(std::move(*surroundings));
}

}  // namespace

Result<protocol::Done> boot(const Guest& guest, const protocol::Boot& request) {
  const bool micro = guest.kind == GuestKind::micro;
  DSEC_CHECK(micro ? mount_root(request) : ok());
  prepare_interface();
  DSEC_TRY(sockets, make_packet_pair());
  DSEC_TRY(pid, clone_process(micro ? CLONE_NEWPID | CLONE_NEWNS : 0));
  if (pid == 0) {
    std::ignore = become_agent(guest, request, std::move(sockets.theirs));
    _exit(1);
  }
  sockets.theirs.reset();
  DSEC_CHECK(protocol::receive_done(sockets.ours.get(), kNever));
  return protocol::Done{};
}

}  // namespace dsec::agent
