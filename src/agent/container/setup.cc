#include "agent/container/setup.h"

#include <sched.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include <map>
#include <span>

#include "agent/container/jailer.h"
#include "agent/fncall/worker.h"
#include "agent/protocol/startup.h"
#include "agent/runtime/agent.h"
#include "agent/runtime/furnishing.h"
#include "os/file.h"
#include "os/mount.h"
#include "os/process.h"

namespace dsec::agent {
namespace {

struct Container {
  bool shares_network = false;  // It was cloned in another container's.
  protocol::Activate request;
  std::vector<Fd> fds;
  std::map<std::string, Fd> mounts;  // By target, so a folder comes before what is in it.
  std::vector<Fd> passed;
  User user;
  PrivateFiles files;
};

struct Step {
  const char* name;
  Result<> (*run)(Container&);
};

constexpr unsigned long kInert = MS_NOSUID | MS_NODEV | MS_NOEXEC;

// The agent's own id is not mapped, and a file needs an owner that is.
Result<> own_files_as_root(Container&) {
  setfsgid(0);
  setfsuid(0);
  prctl(PR_SET_DUMPABLE, 0);  // A change of user sets it to fs.suid_dumpable.
  return {};
}

// These are the slow ones, so the launcher leaves them to each child.
Result<> make_namespaces(Container& container) {
  const int network = container.shares_network ? 0 : CLONE_NEWNET;
  DSEC_SYS(unshare(network | CLONE_NEWIPC | CLONE_NEWUTS), "unshare");
  DSEC_SYS(sethostname(protocol::kHostName.data(), protocol::kHostName.size()), "set host name");
  DSEC_SYS(setsid(), "start a session");
  return {};
}

Result<> mount_stage(Container&) {
  DSEC_CHECK(bind_mount("/stage", "/stage"));
  DSEC_CHECK(bind_mount("/dev", "/stage/dev"));
  DSEC_CHECK(bind_mount("/sys", "/stage/sys"));
  DSEC_CHECK(mount_new("proc", "proc", "/stage/proc", kInert));
  return mount_new("devpts", "devpts", "/stage/dev/pts", MS_NOSUID | MS_NOEXEC,
                   "newinstance,ptmxmode=0666,mode=0620,gid=5,max=256");
}

// Through its own /proc. In a shared one, every namespace's entry for a setting is on one hash
// chain, which each lookup would walk.
Result<> write_settings(Container& container) {
  // Seccomp cannot see the flags of clone3, so this is what forbids further user namespaces.
  DSEC_CHECK(write_setting(AT_FDCWD, "/stage/proc/sys/user/max_user_namespaces", "0"));
  return container.shares_network ? ok() : start_loopback("/stage/proc");
}

// Files that only the host's root can read, such as kcore and kpagecgroup, need no mask: they
// are closed to everyone here.
Result<> mask_proc(Container&) {
  for (const char* name : {"cmdline", "diskstats", "interrupts", "kallsyms", "keys"}) {
    auto bound = bind_mount("/dev/null", cat("/stage/proc/", name));
    if (!bound && bound.error().os_error != ENOENT) {
      return bound;
    }
  }
  DSEC_CHECK(bind_mount("/stage/proc/sys", "/stage/proc/sys"));
  return make_read_only("/stage/proc/sys");
}

// pivot_root walks every thread of the machine and the unmount waits for RCU, so both happen
// here, before anyone is waiting.
Result<> leave_template(Container&) { return pivot_into("/stage"); }

Result<> bound_commands(Container&) { return bound_capabilities(kRootCapabilities); }

constexpr Step kBlankSetup[] = {
    {"take root's file owner", own_files_as_root},
    {"make namespaces", make_namespaces},
    {"mount /dev, /sys and /proc", mount_stage},
    {"write settings, and start loopback", write_settings},
    {"mask /proc", mask_proc},
    {"leave the template", leave_template},
    {"bound capabilities", bound_commands},
};

Result<> replace_dev(Container& container) {
  const auto dev = container.mounts.extract("/dev");
  if (!dev) {
    return {};
  }
  DSEC_TRY(terminals, open_at(AT_FDCWD, "/dev/pts", O_PATH));
  DSEC_CHECK(attach_mount(dev.mapped().get(), AT_FDCWD, "/dev"));
  return attach_mount(terminals.get(), AT_FDCWD, "/dev/pts");
}

Result<> add_private_files(Container& container) {
  DSEC_TRY(files, mount_private_files(container.request.memory_bytes));
  container.files = std::move(files);
  return {};
}

// nproc follows the affinity mask; sysconf, and so Python's cpu_count(), reads the file.
Result<> choose_cpus(Container& container) {
  if (container.request.cpus.empty()) {
    return {};
  }
  cpu_set_t mask;
  CPU_ZERO(&mask);
  std::string list;
  for (const uint32_t cpu : container.request.cpus) {
    CPU_SET(cpu, &mask);
    list += cat(list.empty() ? "" : ",", cpu);
  }
  DSEC_SYS(sched_setaffinity(0, sizeof mask, &mask), "set affinity");
  DSEC_CHECK(cover_file("/sys/devices/system/cpu/online", "/private/online", list + "\n"));
  return {};
}

// The image goes on top of the stage. Whoever climbs out of a chroot finds the image again.
Result<> enter_root(Container& container) {
  const Fd root = std::move(container.fds[protocol::kRootMount]);
  DSEC_CHECK(attach_mount(root.get(), AT_FDCWD, "/"));
  for (const char* name : {"proc", "dev", "sys"}) {
    DSEC_TRY(mount, open_at(AT_FDCWD, name, O_PATH));
    DSEC_CHECK(attach_mount(mount.get(), root.get(), name));
  }
  DSEC_SYS(fchdir(root.get()), "enter the root");
  DSEC_SYS(chroot("."), "change root");
  return {};
}

Result<> attach_carried(Container& container) {
  for (const auto& [target, mount] : std::exchange(container.mounts, {})) {
    struct stat status{};
    DSEC_SYS(fstat(mount.get(), &status), "stat ", target);
    const bool is_folder = S_ISDIR(status.st_mode);
    const std::string folder = is_folder ? target : target.substr(0, target.rfind('/') + 1);
    DSEC_CHECK(make_directories(AT_FDCWD, folder, 0755));
    if (!is_folder) {
      unlink(target.c_str());
      DSEC_CHECK(open_at(AT_FDCWD, target, O_WRONLY | O_CREAT | O_EXCL, 0644));
    }
    DSEC_CHECK(attach_mount(mount.get(), AT_FDCWD, target));
  }
  return {};
}

Result<> settle_in(Container& container) {
  DSEC_TRY(user, complete_image(container.request.user, container.request.workdir));
  container.user = std::move(user);
  return {};
}

constexpr Step kActivation[] = {
    {"replace /dev", replace_dev},
    {"mount private files", add_private_files},
    {"choose CPUs", choose_cpus},
    {"enter the root", enter_root},
    {"attach the host's files", attach_carried},
    {"complete the image", settle_in},
};

Result<> run_steps(std::span<const Step> steps, Container& container) {
  for (const Step& step : steps) {
    const auto done = step.run(container);
    if (!done) {
      const bool callers_fault = !traits(done.error().code).platform_fault;
      return callers_fault ? done : fail_within(done.error(), step.name);
    }
  }
  return {};
}

// Takes in the Carry packets, and gives the one after them.
Result<protocol::Envelope> receive_carried(int control, Container& container) {
  while (true) {
    DSEC_TRY(envelope, protocol::receive_envelope(control, kNever));
    if (!wire::holds<protocol::Carry>(envelope.frame) || envelope.fds.size() != 1) {
      return std::move(envelope);
    }
    DSEC_TRY(carry, wire::decode<protocol::Carry>(envelope.frame));
    Fd& place =
        carry.target.empty() ? container.passed.emplace_back() : container.mounts[carry.target];
    place = std::move(envelope.fds[0]);
  }
}

Result<> activate(protocol::Envelope envelope, Container& container) {
  DSEC_TRY(request, wire::decode<protocol::Activate>(envelope.frame));
  if (envelope.fds.size() < protocol::kActivateFdCount) {
    return fail(Code::internal, "Activate carries too few descriptors");
  }
  container.request = std::move(request);
  container.fds = std::move(envelope.fds);
  return run_steps(kActivation, container);
}

Surroundings surroundings_of(Container& container) {
  auto& fds = container.fds;
  Surroundings surroundings{
      .env = std::move(container.request.env),
      .workdir = std::move(container.request.workdir),
      .user = std::move(container.request.user),
      .first_user = std::move(container.user),
      .memory_bytes = container.request.memory_bytes,
      .disk_bytes = container.request.disk_bytes,
      .pids = container.request.pids,
      .listener = std::move(fds[protocol::kListener]),
      .meminfo = std::move(container.files.meminfo),
      .shell_folder = std::move(container.files.shell_folder),
  };
  surroundings.take_cgroups(std::span(fds).subspan(protocol::kWorkCgroup));
  return surroundings;
}

}  // namespace

Result<> run_container(Fd control, bool shares_network) {
  Container container{shares_network};
  DSEC_CHECK(protocol::report(control.get(), run_steps(kBlankSetup, container)));
  DSEC_TRY(envelope, receive_carried(control.get(), container));
  DSEC_CHECK(protocol::report(control.get(), activate(std::move(envelope), container)));
  control.reset();
  if (container.request.role == protocol::Role::jailer) {
    return run_jailer(surroundings_of(container), container.request.argv,
                      std::move(container.passed));
  }
  if (container.request.role == protocol::Role::worker) {
    return run_worker(surroundings_of(container));
  }
  return run_agent(surroundings_of(container));
}

}  // namespace dsec::agent
