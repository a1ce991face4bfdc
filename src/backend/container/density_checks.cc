// The host's settings that cap how many sandboxes it holds.
#include "backend/container/allotments.h"
#include "backend/container/batch_cores.h"
#include "backend/container/checks.h"
#include "os/counters.h"
#include "os/file.h"

namespace dsec {
namespace {

struct Ceiling {
  const char* setting;
  uint64_t for_each;  // Sandbox.
};

// Three processes: an agent, a shell and a command. An eighth of all pids stays the host's.
constexpr Ceiling kCeilings[] = {
    {"kernel/pid_max", 4},
    {"kernel/threads-max", 4},
    {"fs/file-max", 64},
    {"user/max_user_namespaces", 1},
    {"user/max_pid_namespaces", 1},
    {"user/max_mnt_namespaces", 1},
    {"user/max_net_namespaces", 1},
    {"user/max_ipc_namespaces", 1},
    {"user/max_uts_namespaces", 1},
    {"user/max_cgroup_namespaces", 1},
};

Check check_ceilings(uint64_t sandboxes) {
  std::string low;
  for (const auto& [setting, for_each] : kCeilings) {
    const auto value = read_number(AT_FDCWD, cat("/proc/sys/", setting));
    if (value && *value < sandboxes * for_each) {
      low += cat(' ', setting, '=', sandboxes * for_each);
    }
  }
  const std::string what = cat(sandboxes, " busy sandboxes (admission.max_sandboxes)");
  return low.empty()
             ? Check{"density", Check::Verdict::ok, "the kernel's limits allow " + what}
             : Check{"density", Check::Verdict::warning, cat("for ", what, ", run: sysctl", low)};
}

Check check_swap() {
  const uint64_t bytes = read_counter(AT_FDCWD, "/proc/meminfo", "SwapTotal:").value_or(0) * kKiB;
  if (bytes == 0) {
    return {"swap", Check::Verdict::warning,
            "none, so idle containers give back only caches; add swap, and zswap in front of it"};
  }
  const auto zswap = read_file(AT_FDCWD, "/sys/module/zswap/parameters/enabled").value_or("");
  return {"swap", Check::Verdict::ok,
          cat(bytes / kMiB, " MiB", zswap.starts_with('Y') ? ", with zswap" : "")};
}

Check check_pressure_files() {
  if (read_file(AT_FDCWD, "/proc/pressure/cpu")) {
    return {"PSI", Check::Verdict::ok, "present"};
  }
  return {"PSI", Check::Verdict::warning,
          "off, so the fair clock sees less, and thrashing is not seen; boot with psi=1"};
}

Check check_cores() {
  const size_t nodes = std::max<size_t>(container::numa_nodes().size(), 1);
  const std::string numa = cat(nodes, nodes == 1 ? " NUMA node" : " NUMA nodes");
  if (read_number(AT_FDCWD, "/sys/devices/system/cpu/smt/active") != 1U) {
    return {"CPUs", Check::Verdict::ok, numa + ", one thread to a core"};
  }
  if (container::has_core_scheduling()) {
    return {"CPUs", Check::Verdict::ok, numa + ", with core scheduling"};
  }
  return {
      "CPUs", Check::Verdict::warning,
      numa + "; batch work can slow a core's other thread; use a kernel with CONFIG_SCHED_CORE"};
}

}  // namespace

std::vector<Check> check_density(uint64_t sandboxes) {
  return {check_ceilings(sandboxes), check_pressure_files(), check_swap(), check_cores()};
}

}  // namespace dsec
