#include "agent/runtime/workload.h"

#include <sched.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>

#include "agent/protocol/startup.h"
#include "agent/runtime/meminfo.h"
#include "agent/runtime/work_clock.h"
#include "os/counters.h"
#include "os/file.h"
#include "os/process.h"

namespace dsec::agent {
namespace {

// Gives whether that changed it.
bool set_write_limit(pid_t pid, bool blocked) {
  rlimit limit{};
  if (prlimit(pid, RLIMIT_FSIZE, nullptr, &limit) < 0) {
    return false;
  }
  const rlim_t before = std::exchange(limit.rlim_cur, blocked ? 0 : limit.rlim_max);
  return before != limit.rlim_cur && prlimit(pid, RLIMIT_FSIZE, &limit, nullptr) == 0;
}

}  // namespace

Usage Leaf::take_usage() {
  const Usage total{counter_in(reread(cpu_stat_.get()), "usage_usec").value_or(0)};
  const Usage used{total.cpu_us - std::min(total.cpu_us, counted_.cpu_us)};
  counted_ = total;
  return used;
}

bool Leaf::populated() const {
  return read_counter(directory_.get(), "cgroup.events", "populated") == 1;
}

std::vector<pid_t> Leaf::processes() const { return processes_in(directory_.get()); }

void Leaf::kill() {
  spoil();
  std::ignore = write_setting(directory_.get(), "cgroup.kill", "1");
}

Result<> Leaf::move_in(pid_t pid) const {
  return write_setting(directory_.get(), "cgroup.procs", cat(pid));
}

Result<Leaf> Workload::take_leaf() {
  if (spare_) {
    return *std::exchange(spare_, std::nullopt);
  }
  Leaf leaf;
  leaf.name_ = cat(++leaves_made_);
  DSEC_TRY(directory, ensure_directory(surroundings_.work_cgroup.get(), leaf.name_, 0700));
  if (surroundings_.owns_kernel) {
    // RLIMIT_NPROC does not bind a true root.
    std::ignore = write_setting(directory.get(), "pids.max", cat(surroundings_.pids));
  }
  leaf.cpu_stat_ = open_at(directory.get(), "cpu.stat", O_RDONLY).value_or(Fd());
  leaf.directory_ = std::move(directory);
  return leaf;
}

void Workload::give_back(Leaf leaf) {
  // Making and removing a cgroup takes a machine-wide lock, so one is kept for the next command.
  if (!spare_ && !leaf.spoiled_ && !leaf.populated()) {
    spare_ = std::move(leaf);
  } else if (unlinkat(surroundings_.work_cgroup.get(), leaf.name_.c_str(), AT_REMOVEDIR) < 0) {
    retired_.push_back(std::move(leaf.name_));
  }
}

void Workload::sweep() {
  std::erase_if(retired_, [&](const std::string& name) {
    return unlinkat(surroundings_.work_cgroup.get(), name.c_str(), AT_REMOVEDIR) == 0;
  });
}

// The cgroup allows kSpareProcesses more than the limit, and RLIMIT_NPROC keeps each command
// from them. A command that finds the sandbox full may use some, or it could never clean up.
Result<pid_t> Workload::start_in(Leaf& leaf, bool brief, const std::function<void()>& body) {
  const uint64_t limit = surroundings_.pids;
  const uint64_t most = limit + protocol::kSpareProcesses;
  const uint64_t current = process_count();
  constexpr uint64_t kRoomToWork = 8;
  process_allowance_ = std::clamp(current + kRoomToWork, limit, most);

  // A freeze, or any other process, could stop a child that has borrowed memory, and the agent
  // with it.
  const bool borrow_memory = brief && current == 0 && !WorkClock::is_held();
  auto pid =
      current < most ? start_child(leaf.directory_.get(), borrow_memory, body) : Failure(Error{});
  if (!pid) {
    leaf.spoil();
  }
  if (!pid && current + kRoomToWork > limit) {
    return fail(Code::quota_exceeded, "the sandbox has ", current, " processes and its limit is ",
                limit, "; end some, or raise pids_limit");
  }
  if (!pid) {
    return fail(Code::node_exhausted, "the node could not ", pid.error().message);
  }
  return pid;
}

Result<> Workload::confine() const {
  for (const Fd& tasks : surroundings_.v1_tasks) {
    DSEC_SYS(write(tasks.get(), "0", 1), "join a cgroup");
  }
  if (!surroundings_.owns_kernel) {
    DSEC_SYS(unshare(CLONE_NEWCGROUP), "make a cgroup namespace");
  }
  const uint64_t disk = surroundings_.disk_bytes;
  DSEC_CHECK(lower_limit(RLIMIT_FSIZE, writes_blocked_ ? 0 : disk, disk));
  return lower_limit(RLIMIT_NPROC, process_allowance_, process_allowance_);
}

uint64_t Workload::process_count() const {
  const std::string text = reread(surroundings_.pids_current.get());
  return parse_number<uint64_t>(trim(text)).value_or(surroundings_.pids);
}

uint64_t Workload::oom_kills() const {
  return counter_in(reread(surroundings_.oom_counter.get()), "oom_kill").value_or(0);
}

// A process that forks before its turn passes its old limit on, so the walk is repeated.
void Workload::block_writes(bool blocked) {
  constexpr int kMostWalks = 8;
  writes_blocked_ = blocked;
  const int work = surroundings_.work_cgroup.get();
  bool changed = true;
  for (int walks = 0; walks < kMostWalks && std::exchange(changed, false); ++walks) {
    for (const std::string& name : list_directory(work).value_or(std::vector<std::string>{})) {
      for (const pid_t pid : processes_in(work, name)) {
        changed = set_write_limit(pid, blocked) || changed;
      }
    }
  }
}

void Workload::refresh_meminfo() const {
  if (!surroundings_.meminfo) {
    return;
  }
  const std::string text =
      render_meminfo(surroundings_.memory_bytes, reread(surroundings_.memory_stat.get()));
  std::ignore = pwrite(surroundings_.meminfo.get(), text.data(), text.size(), 0);
}

}  // namespace dsec::agent
