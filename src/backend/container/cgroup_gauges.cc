// What a CgroupTree reads. An idle sandbox may have no cgroups, and then has used nothing.
#include <algorithm>

#include "backend/container/cgroups.h"
#include "os/counters.h"
#include "os/file.h"

namespace dsec::container {
namespace {

using std::chrono::microseconds;

// A field of the "full" line of a pressure file. Of an average, its whole part.
std::optional<uint64_t> full_pressure(int root, const std::string& path, std::string_view field) {
  const std::string text = read_file(root, path).value_or("");
  const size_t at = text.find(field, text.find("full"));
  if (at == std::string::npos) {
    return std::nullopt;
  }
  const std::string_view rest = std::string_view(text).substr(at + field.size());
  return parse_number<uint64_t>(rest.substr(0, rest.find_first_of(". \n")));
}

uint64_t file_cache_in(std::string_view stat, bool v2) {
  return counter_in(stat, v2 ? "active_file" : "total_active_file").value_or(0) +
         counter_in(stat, v2 ? "inactive_file" : "total_inactive_file").value_or(0);
}

}  // namespace

uint64_t CgroupTree::memory_used(const std::string& name) const {
  const Branch& memory = with(&Hierarchy::memory);
  const char* file = memory.hierarchy.v2 ? "memory.current" : "memory.usage_in_bytes";
  return read_number(memory.root.get(), path_of(name, file)).value_or(0);
}

uint64_t CgroupTree::memory_held() const {
  const Branch& memory = with(&Hierarchy::memory);
  const uint64_t used = memory_used(".");
  const std::string stat = read_file(memory.root.get(), path_of("memory.stat")).value_or("");
  return used - std::min(used, file_cache_in(stat, memory.hierarchy.v2));
}

double CgroupTree::memory_stalled_share() const {
  const auto percent = full_pressure(unified().root.get(), path_of("memory.pressure"), "avg10=");
  return static_cast<double>(percent.value_or(0)) / 100;
}

uint64_t CgroupTree::cpu_used_us(const std::string& name) const {
  return read_counter(unified().root.get(), path_of(name, "cpu.stat"), "usage_usec").value_or(0);
}

std::vector<pid_t> CgroupTree::processes(const std::string& name) const {
  std::vector<pid_t> all;
  for (const std::string& leaf : leaves(name)) {
    const auto pids = processes_in(unified().root.get(), path_of(name, leaf));
    all.insert(all.end(), pids.begin(), pids.end());
  }
  return all;
}

// The newest, which are the likeliest to be at work.
std::vector<pid_t> CgroupTree::threads(const std::string& name, size_t most) const {
  std::vector<pid_t> all;
  for (const std::string& leaf : leaves(name)) {
    const std::string text =
        read_file(unified().root.get(), path_of(name, leaf + "/cgroup.threads")).value_or("");
    for (const std::string_view line : split(trim(text), '\n')) {
      if (const auto thread = parse_number<pid_t>(line)) {
        all.push_back(*thread);
      }
    }
  }
  std::ranges::sort(all, std::greater());
  all.resize(std::min(all.size(), most));
  return all;
}

uint64_t CgroupTree::most_processes(const std::string& name) const {
  const int root = with(&Hierarchy::pids).root.get();
  const auto peak = read_number(root, path_of(name, "pids.peak"));
  return peak ? *peak : read_number(root, path_of(name, "pids.current")).value_or(0);
}

bool CgroupTree::is_populated(const std::string& name) const {
  const auto events = read_file(unified().root.get(), path_of(name, "cgroup.events"));
  return events ? counter_in(*events, "populated") != 0 : events.error().os_error != ENOENT;
}

bool CgroupTree::is_starved(const std::string& name) const {
  // The average decays, so a whole minute of waiting brings it to 63.
  return full_pressure(unified().root.get(), path_of(name, "cpu.pressure"), "avg60=") >= 45U;
}

bool CgroupTree::has_hit_memory_limit(const std::string& name) const {
  const Branch& memory = with(&Hierarchy::memory);
  const int root = memory.root.get();
  if (memory.hierarchy.v2) {
    return read_counter(root, path_of(name, "memory.events"), "oom") > 0;
  }
  // A charge that fails is at most a huge page.
  const auto peak = read_number(root, path_of(name, "memory.max_usage_in_bytes"));
  return peak && *peak + 2 * kMiB >= read_number(root, path_of(name, "memory.limit_in_bytes"));
}

Reading CgroupTree::read(const std::string& name) const {
  const int root = unified().root.get();
  Reading reading{Clock::now(), microseconds(cpu_used_us(name))};
  if (const auto waited = full_pressure(root, path_of(name, "cpu.pressure"), "total=")) {
    reading.cpu_wait = microseconds(*waited);
    reading.memory_wait =
        microseconds(full_pressure(root, path_of(name, "memory.pressure"), "total=").value_or(0));
  }
  const Branch& cpu = with(&Hierarchy::cpu);
  const std::string times = read_file(cpu.root.get(), path_of(name, "cpu.stat")).value_or("");
  reading.throttled = cpu.hierarchy.v2
                          ? microseconds(counter_in(times, "throttled_usec").value_or(0))
                          : Duration(counter_in(times, "throttled_time").value_or(0));

  const Branch& memory = with(&Hierarchy::memory);
  const bool v2 = memory.hierarchy.v2;
  const int files = memory.root.get();
  const uint64_t used = memory_used(name);
  const std::string stat = read_file(files, path_of(name, "memory.stat")).value_or("");
  reading.held_bytes = used - std::min(used, file_cache_in(stat, v2));
  if (reading.memory_wait > Duration::zero()) {
    reading.limit_hits =
        v2 ? read_counter(files, path_of(name, "memory.events"), "max").value_or(0)
           : read_number(files, path_of(name, "memory.failcnt")).value_or(0) +
                 read_number(files, path_of(name, "memory.memsw.failcnt")).value_or(0);
  }
  return reading;
}

Footprint CgroupTree::footprint(const std::string& name) const {
  const Branch& memory = with(&Hierarchy::memory);
  const bool v2 = memory.hierarchy.v2;
  const int root = memory.root.get();
  const auto stat = read_file(root, path_of(name, "memory.stat"));
  if (!stat) {
    return {};
  }
  const uint64_t used = memory_used(name);
  const uint64_t cache = std::min(used, file_cache_in(*stat, v2));
  const auto swapped =
      v2 ? read_number(root, path_of(name, "memory.swap.current")) : counter_in(*stat, "swap");
  const auto kills =
      read_counter(root, path_of(name, v2 ? "memory.events" : "memory.oom_control"), "oom_kill");
  return {.cpu = microseconds(cpu_used_us(name)),
          .private_bytes = used - cache,
          .swapped_bytes = swapped.value_or(0),
          .cache_bytes = cache,
          .oom_kills = kills.value_or(0)};
}

bool CgroupTree::is_empty(const std::string& name) const {
  // The kernel's own objects pass to the parent. Pages would keep the cgroup.
  constexpr uint64_t kMostLeft = kMiB;
  const Branch& memory = with(&Hierarchy::memory);
  const std::string stat = read_file(memory.root.get(), path_of(name, "memory.stat")).value_or("");
  const uint64_t pages = counter_in(stat, memory.hierarchy.v2 ? "file" : "cache").value_or(0);
  const Footprint left = footprint(name);
  // The counts lag, but by less than this.
  return !is_populated(name) && pages <= kMostLeft / 2 && left.swapped_bytes == 0 &&
         left.private_bytes + left.cache_bytes <= kMostLeft;
}

}  // namespace dsec::container
