#include "backend/container/allotments.h"

#include <sched.h>

#include <algorithm>
#include <cmath>

namespace dsec::container {

Allotments::Allotments(uint32_t slots, const std::vector<uint32_t>& cpus) : slots_(slots) {
  for (const uint32_t cpu : cpus) {
    cpu_users_[cpu] = 0;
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

std::vector<uint32_t> Allotments::take_cpus(double cores) {
  const std::lock_guard lock(mutex_);
  std::vector<uint32_t> cpus;
  cpus.reserve(cpu_users_.size());
  for (const auto& [cpu, users] : cpu_users_) {
    cpus.push_back(cpu);
  }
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

}  // namespace dsec::container
