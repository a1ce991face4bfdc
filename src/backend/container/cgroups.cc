#include "backend/container/cgroups.h"

#include <sys/eventfd.h>
#include <sys/stat.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <thread>

#include "agent/protocol/startup.h"
#include "base/crypto.h"
#include "os/counters.h"
#include "os/file.h"

namespace dsec::container {
namespace {

// Lines of "MOUNT-POINT PARENT". The server's own cgroup differs from one start to the next.
const std::string kParentsFile = "cgroup_parents";

std::optional<std::string> recorded_parent(std::string_view record, const Hierarchy& hierarchy) {
  const std::string prefix = hierarchy.mount_point + " ";
  for (const std::string_view line : split(record, '\n')) {
    if (line.starts_with(prefix)) {
      return std::string(line.substr(prefix.size()));
    }
  }
  return std::nullopt;
}

// For settings that depend on the kernel's build or on swap.
Result<> write_if_present(int directory, const std::string& path, std::string_view value) {
  const auto written = write_setting(directory, path, value);
  return !written && written.error().os_error == ENOENT ? ok() : written;
}

Result<> pass_controllers(const Hierarchy& hierarchy, int directory, const std::string& cgroup) {
  const std::string wanted = cat(hierarchy.memory ? "+memory " : "", hierarchy.cpu ? "+cpu " : "",
                                 hierarchy.pids ? "+pids " : "");
  if (!hierarchy.v2 || wanted.empty()) {
    return {};
  }
  const auto passed = write_setting(directory, cgroup + "/cgroup.subtree_control", wanted);
  if (!passed) {
    return fail(Code::unsupported, passed.error().message,
                "; set container.cgroup_parent to a cgroup that has these controllers and holds "
                "no process");
  }
  return {};
}

Result<Fd> make_root(const Hierarchy& hierarchy, int parent, const std::string& name) {
  DSEC_CHECK(pass_controllers(hierarchy, parent, "."));
  DSEC_TRY(root, ensure_directory(parent, name, 0755));
  DSEC_CHECK(pass_controllers(hierarchy, root.get(), "."));
  DSEC_CHECK(ensure_directory(root.get(), "sandboxes", 0700));
  DSEC_CHECK(pass_controllers(hierarchy, root.get(), "sandboxes"));
  DSEC_CHECK(ensure_directory(root.get(), std::string(kKeeperCgroup), 0755));
  DSEC_CHECK(ensure_directory(root.get(), std::string(kHelpersCgroup), 0755));
  DSEC_CHECK(ensure_directory(root.get(), std::string(kAgentsCgroup), 0755));
  if (hierarchy.v2) {
    // To start a command in its own sandbox's leaf, an agent needs this on the common ancestor.
    // Only root can reach the file, since the folder is closed.
    DSEC_SYS(fchmodat(root.get(), "sandboxes/cgroup.procs", 0666, 0), "open up cgroup.procs");
  }
  return std::move(root);
}

std::vector<std::string> children_of(int directory, const std::string& cgroup) {
  const auto opened = open_directory(directory, cgroup);
  auto names = opened ? list_directory(opened->get()).value_or(std::vector<std::string>{})
                      : std::vector<std::string>{};
  // Every control file has a dot in its name, but for these.
  std::erase_if(names, [](const std::string& name) {
    return name.find('.') != std::string::npos || name == "tasks" || name == "notify_on_release";
  });
  return names;
}

// A killed process takes a moment to leave its cgroup.
Result<> remove_cgroup(int directory, const std::string& cgroup, Deadline deadline) {
  while (unlinkat(directory, cgroup.c_str(), AT_REMOVEDIR) < 0 && errno != ENOENT) {
    if (errno != EBUSY || Clock::now() > deadline) {
      return fail_errno("remove cgroup ", cgroup);
    }
    const auto children = children_of(directory, cgroup);
    for (const std::string& child : children) {
      DSEC_CHECK(remove_cgroup(directory, cat(cgroup, "/", child), deadline));
    }
    if (children.empty()) {
      std::this_thread::sleep_for(2ms);
    }
  }
  return {};
}

}  // namespace

Result<CgroupTree> CgroupTree::open(int containers, const std::string& state_directory,
                                    const std::string& parent) {
  DSEC_TRY(hierarchies, find_hierarchies());
  CgroupTree tree;
  tree.root_name_ = "dsec-" + sha256_hex(state_directory).substr(0, 12);
  const std::string old_record = read_file(containers, kParentsFile).value_or("");
  std::string record;
  for (const Hierarchy& hierarchy : hierarchies) {
    auto chosen = recorded_parent(old_record, hierarchy);
    const std::string mount = hierarchy.mount_point;
    if (!chosen || access(cat(mount, *chosen, "/", tree.root_name_).c_str(), F_OK) < 0) {
      chosen = parent.empty() ? default_parent(hierarchy) : parent;
    }
    record += cat(mount, " ", *chosen, "\n");
    DSEC_TRY(opened, open_directory(AT_FDCWD, mount + *chosen));
    tree.branches_.push_back({hierarchy, std::move(opened)});
  }
  if (record != old_record) {
    DSEC_CHECK(replace_file(containers, kParentsFile, record, 0600));
  }
  for (Branch& branch : tree.branches_) {
    DSEC_TRY(root, make_root(branch.hierarchy, branch.parent.get(), tree.root_name_));
    branch.root = std::move(root);
  }
  return tree;
}

const CgroupTree::Branch& CgroupTree::with(bool Hierarchy::* controller) const {
  return *std::ranges::find_if(branches_,
                               [&](const Branch& branch) { return branch.hierarchy.*controller; });
}

Result<uint64_t> CgroupTree::limit_all(std::optional<uint64_t> memory_reserve_bytes) const {
  const Branch& memory = with(&Hierarchy::memory);
  const bool v2 = memory.hierarchy.v2;
  const auto outer_limit =
      v2 ? read_number(memory.parent.get(), "memory.max")
         : read_counter(memory.root.get(), "memory.stat", "hierarchical_memory_limit");
  const uint64_t total =
      std::min(read_counter(AT_FDCWD, "/proc/meminfo", "MemTotal:").value_or(0) * kKiB,
               outer_limit.value_or(UINT64_MAX));
  const uint64_t reserve =
      memory_reserve_bytes.value_or(std::clamp(total / 10, 256 * kMiB, 8 * kGiB));
  if (reserve + 64 * kMiB > total) {
    return fail(Code::invalid_request, "a reserve of ", reserve / kMiB,
                " MiB leaves sandboxes too ", "little of ", total / kMiB,
                " MiB; lower admission.memory_reserve_mb");
  }
  DSEC_CHECK(write_setting(memory.root.get(), path_of(v2 ? "memory.max" : "memory.limit_in_bytes"),
                           cat(total - reserve)));

  // However many fork loops run, the host can still start a process.
  const uint64_t pids =
      std::min(read_number(AT_FDCWD, "/proc/sys/kernel/pid_max").value_or(32768),
               read_number(AT_FDCWD, "/proc/sys/kernel/threads-max").value_or(32768));
  DSEC_CHECK(
      write_setting(with(&Hierarchy::pids).root.get(), path_of("pids.max"), cat(pids - pids / 8)));

  // Agents keep deadlines and drain output, so they go before the work of a hundred sandboxes.
  const Branch& cpu = with(&Hierarchy::cpu);
  DSEC_CHECK(cpu.hierarchy.v2
                 ? write_setting(cpu.root.get(), path_of("agents/cpu.weight"), "10000")
                 : write_setting(cpu.root.get(), path_of("agents/cpu.shares"), "102400"));
  return total - reserve;
}

Result<Fd> CgroupTree::watch_exhaustion() const {
  const Branch& memory = with(&Hierarchy::memory);
  if (memory.hierarchy.v2) {
    return open_at(memory.root.get(), path_of("memory.events.local"), O_RDONLY);
  }
  // v1 keeps no such count, but will signal an eventfd.
  DSEC_TRY(events, own_fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "make an eventfd"));
  DSEC_TRY(control, open_at(memory.root.get(), path_of("memory.oom_control"), O_RDONLY));
  DSEC_CHECK(write_if_present(memory.root.get(), path_of("cgroup.event_control"),
                              cat(events.get(), " ", control.get())));
  return std::move(events);
}

uint64_t CgroupTree::count_exhaustions(const Fd& watch, uint64_t last_count) const {
  if (with(&Hierarchy::memory).hierarchy.v2) {
    return counter_in(reread(watch.get()), "oom").value_or(last_count);
  }
  eventfd_t fresh = 0;
  return eventfd_read(watch.get(), &fresh) == 0 ? last_count + fresh : last_count;
}

bool CgroupTree::out_of_processes() const {
  // Whoever was refused a fork has usually ended by now, and so made a little room.
  constexpr uint64_t kMargin = 64;
  const int root = with(&Hierarchy::pids).root.get();
  return read_number(root, path_of("pids.current")).value_or(0) + kMargin >=
         read_number(root, path_of("pids.max")).value_or(UINT64_MAX);
}

Result<std::vector<Fd>> CgroupTree::open_membership(std::string_view cgroup) const {
  std::vector<Fd> files;
  for (const Branch& branch : branches_) {
    DSEC_TRY(file, open_at(branch.root.get(), cat(cgroup, "/cgroup.procs"), O_WRONLY));
    files.push_back(std::move(file));
  }
  return files;
}

std::vector<pid_t> CgroupTree::members(std::string_view cgroup) const {
  return processes_in(unified().root.get(), std::string(cgroup));
}

Result<std::vector<Fd>> CgroupTree::create(const std::string& name, uid_t owner) const {
  for (const Branch& branch : branches_) {
    if (mkdirat(branch.root.get(), path_of(name).c_str(), 0755) < 0 && errno != EEXIST) {
      return fail_errno("make cgroup ", name);
    }
  }
  // The agent may make leaves and move processes between them, and may touch none of the limits.
  for (const std::string& path : {path_of(name), path_of(name, "cgroup.procs")}) {
    DSEC_SYS(fchownat(unified().root.get(), path.c_str(), owner, owner, 0), "give away ", path);
  }

  const Branch& memory = with(&Hierarchy::memory);
  const char* oom_file = memory.hierarchy.v2 ? "memory.events" : "memory.oom_control";
  std::vector<Fd> fds;
  const auto add = [&](const Branch& branch, std::string_view file, int flags) {
    return open_at(branch.root.get(), path_of(name, file), flags).map([&](Fd fd) {
      fds.push_back(std::move(fd));
    });
  };
  DSEC_CHECK(add(unified(), "", O_RDONLY | O_DIRECTORY));
  DSEC_CHECK(add(memory, oom_file, O_RDONLY));
  DSEC_CHECK(add(memory, "memory.stat", O_RDONLY));
  DSEC_CHECK(add(with(&Hierarchy::pids), "pids.current", O_RDONLY));
  for (const Branch& branch : branches_) {
    if (!branch.hierarchy.v2) {
      DSEC_CHECK(add(branch, "tasks", O_WRONLY));
    }
  }
  return fds;
}

Result<> CgroupTree::set_limits(const std::string& name, const Limits& limits, Qos qos) const {
  const Branch& memory = with(&Hierarchy::memory);
  const std::string bytes = cat(limits.memory_bytes);
  if (memory.hierarchy.v2) {
    DSEC_CHECK(write_setting(memory.root.get(), path_of(name, "memory.max"), bytes));
    DSEC_CHECK(write_if_present(memory.root.get(), path_of(name, "memory.swap.max"), "0"));
  } else {
    DSEC_CHECK(write_setting(memory.root.get(), path_of(name, "memory.limit_in_bytes"), bytes));
    DSEC_CHECK(
        write_if_present(memory.root.get(), path_of(name, "memory.memsw.limit_in_bytes"), bytes));
  }

  // Setting a quota walks every CPU cgroup of the machine, so it is skipped where it cannot bind.
  const Branch& cpu = with(&Hierarchy::cpu);
  static const unsigned machine_cores = std::thread::hardware_concurrency();
  if (limits.cpu_cores < machine_cores) {
    constexpr double kDefaultPeriodUs = 100'000;
    const std::string quota = cat(std::llround(limits.cpu_cores * kDefaultPeriodUs));
    const char* file = cpu.hierarchy.v2 ? "cpu.max" : "cpu.cfs_quota_us";
    DSEC_CHECK(write_setting(cpu.root.get(), path_of(name, file), quota));
  }
  if (qos == Qos::batch) {
    DSEC_CHECK(write_setting(cpu.root.get(), path_of(name, "cpu.idle"), "1"));
  }
  return write_setting(with(&Hierarchy::pids).root.get(), path_of(name, "pids.max"),
                       cat(limits.pids + protocol::kSpareProcesses));
}

Result<> CgroupTree::remove(const std::string& name) const {
  const Deadline deadline = after(60s);
  for (const Branch& branch : branches_) {
    DSEC_CHECK(remove_cgroup(branch.root.get(), path_of(name), deadline));
  }
  return {};
}

std::vector<std::string> CgroupTree::names() const {
  std::set<std::string> names;
  for (const Branch& branch : branches_) {
    const auto children = children_of(branch.root.get(), "sandboxes");
    names.insert(children.begin(), children.end());
  }
  names.erase("agents");
  return {names.begin(), names.end()};
}

std::vector<std::string> CgroupTree::leaves(const std::string& name) const {
  return children_of(unified().root.get(), path_of(name));
}

void CgroupTree::kill_work(const std::string& name) const {
  // The agent's spare leaf is left alone: some kernels kill whatever is cloned into a killed one.
  const int root = unified().root.get();
  for (const std::string& leaf : leaves(name)) {
    if (read_counter(root, path_of(name, leaf + "/cgroup.events"), "populated") == 1) {
      std::ignore = write_setting(root, path_of(name, leaf + "/cgroup.kill"), "1");
    }
  }
}

Result<> CgroupTree::freeze(const std::string& name, Deadline deadline) const {
  const int root = unified().root.get();
  DSEC_CHECK(write_if_present(root, path_of(name, "cgroup.freeze"), "1"));
  for (Duration pause = 100us; read_counter(root, path_of(name, "cgroup.events"), "frozen") == 0;
       pause = std::min<Duration>(2 * pause, 20ms)) {
    if (Clock::now() > deadline) {
      return fail(Code::no_capacity, "the sandbox's processes will not stand still; try again");
    }
    std::this_thread::sleep_for(pause);
  }
  return {};
}

void CgroupTree::thaw(const std::string& name) const {
  std::ignore = write_setting(unified().root.get(), path_of(name, "cgroup.freeze"), "0");
}

void CgroupTree::kill_everything() const {
  std::ignore = write_setting(unified().root.get(), "cgroup.kill", "1");
}

Result<> CgroupTree::remove_everything() const {
  const Deadline deadline = after(300s);
  for (const Branch& branch : branches_) {
    DSEC_CHECK(remove_cgroup(branch.parent.get(), root_name_, deadline));
  }
  return {};
}

}  // namespace dsec::container
