#include "backend/container/allotments.h"

#include <sched.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "os/file.h"

namespace dsec::container {

Allotments::Allotments(uint32_t slots, const std::vector<uint32_t>& cpus,
                       std::vector<std::vector<uint32_t>> nodes)
    : slots_(slots), nodes_(std::move(nodes)), all_cpus_(cpus) {
  for (const uint32_t cpu : cpus) {
    cpu_users_[cpu] = 0;
  }
  for (std::vector<uint32_t>& node : nodes_) {
    std::erase_if(node, [&](uint32_t cpu) { return !cpu_users_.contains(cpu); });
  }
}

Result<uint32_t> Allotments::take_slot() {
  const std::lock_guard lock(mutex_);
  for (size_t tried = 0; tried < slots_.size(); ++tried) {
    const uint32_t slot = std::exchange(next_slot_, (next_slot_ + 1) % slots_.size());
    if (!slots_[slot]) {
      slots_[slot] = true;
      return slot;
    }
  }
  return fail(Code::no_capacity, "all ", slots_.size(), " id ranges are in use");
}

const std::vector<uint32_t>* Allotments::node_for(double cores) {
  const auto load_of = [&](const std::vector<uint32_t>& node) {
    double users = 0;
    for (const uint32_t cpu : node) {
      users += cpu_users_[cpu];
    }
    return users / static_cast<double>(node.size());
  };
  const std::vector<uint32_t>* best = nullptr;
  for (const std::vector<uint32_t>& node : nodes_) {
    if (static_cast<double>(node.size()) >= cores &&
        (best == nullptr || load_of(node) < load_of(*best))) {
      best = &node;
    }
  }
  return best;
}

std::vector<uint32_t> Allotments::take_node(double cores) {
  const std::lock_guard lock(mutex_);
  const auto* best = nodes_.size() > 1 ? node_for(cores) : nullptr;
  std::vector<uint32_t> cpus = best != nullptr ? *best : std::vector<uint32_t>();
  for (const uint32_t cpu : cpus) {
    ++cpu_users_[cpu];
  }
  return cpus;
}

std::vector<uint32_t> Allotments::take_cpus(double cores) {
  const std::lock_guard lock(mutex_);
  const auto* best = node_for(cores);
  std::vector<uint32_t> cpus = best != nullptr ? *best : all_cpus_;
  std::ranges::stable_sort(cpus, {}, [&](uint32_t cpu) { return cpu_users_[cpu]; });
  cpus.resize(std::min(cpus.size(), static_cast<size_t>(std::ceil(cores))));
  std::ranges::sort(cpus);
  for (const uint32_t cpu : cpus) {
    ++cpu_users_[cpu];
  }
  return cpus;
}

void Allotments::claim(uint32_t slot, const std::vector<uint32_t>& cpus) { mark(slot, cpus, true); }

void Allotments::give_back(uint32_t slot, const std::vector<uint32_t>& cpus) {
  mark(slot, cpus, false);
}

void Allotments::mark(uint32_t slot, const std::vector<uint32_t>& cpus, bool taken) {
  const std::lock_guard lock(mutex_);
  if (slot < slots_.size()) {
    slots_[slot] = taken;
  }
  for (const uint32_t cpu : cpus) {
    if (const auto users = cpu_users_.find(cpu); users != cpu_users_.end()) {
      users->second += taken ? 1 : -1;
    }
  }
}

std::vector<uint32_t> cpus_of(pid_t pid) {
  cpu_set_t mask;
  CPU_ZERO(&mask);
  sched_getaffinity(pid, sizeof mask, &mask);
  std::vector<uint32_t> cpus;
  for (uint32_t cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &mask)) {
      cpus.push_back(cpu);
    }
  }
  return cpus;
}

unsigned count_parallel(std::vector<std::vector<uint32_t>> masks) {
  std::ranges::sort(masks, {}, &std::vector<uint32_t>::size);
  std::set<uint32_t> taken;
  for (const std::vector<uint32_t>& mask : masks) {
    const auto free =
        std::ranges::find_if(mask, [&](uint32_t cpu) { return !taken.contains(cpu); });
    if (free != mask.end()) {
      taken.insert(*free);
    }
  }
  return static_cast<unsigned>(taken.size());
}

std::vector<uint32_t> parse_cpu_list(std::string_view text) {
  std::vector<uint32_t> cpus;
  for (const std::string_view range : split(trim(text), ',')) {
    const auto ends = split(range, '-');
    const uint32_t last = parse_number<uint32_t>(ends.back()).value_or(0);
    for (uint32_t cpu = parse_number<uint32_t>(ends.front()).value_or(CPU_SETSIZE);
         cpu <= last && cpu < CPU_SETSIZE; ++cpu) {
      cpus.push_back(cpu);
    }
  }
  return cpus;
}

std::vector<std::vector<uint32_t>> numa_nodes() {
  const auto list_in = [](const std::string& file) {
    return parse_cpu_list(read_file(AT_FDCWD, "/sys/devices/system/node/" + file).value_or(""));
  };
  std::vector<std::vector<uint32_t>> nodes;
  for (const uint32_t node : list_in("has_cpu")) {
    nodes.push_back(list_in(cat("node", node, "/cpulist")));
  }
  return nodes;
}

}  // namespace dsec::container
