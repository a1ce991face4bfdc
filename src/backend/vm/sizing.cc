#include "backend/vm/sizing.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace dsec::vm {
namespace {

uint32_t cpus_for(const Limits& limits, unsigned host_cpus) {
  constexpr unsigned kMostCpus = 64;
  return std::min({static_cast<unsigned>(std::ceil(limits.cpu_cores)), host_cpus, kMostCpus});
}

uint64_t round_up(uint64_t bytes, uint64_t unit) { return (bytes + unit - 1) / unit * unit; }

}  // namespace

// Sizes are coarse, so that few templates serve all. Memory that is never touched costs only what
// the kernel keeps of each page, a 64th, and all clones share that.
Hardware size_microvm(const Limits& limits, uint64_t mapped_bytes, unsigned host_cpus) {
  Hardware hardware{.cpus = cpus_for(limits, host_cpus), .has_balloon = true};
  hardware.pmem_bytes = mapped_bytes == 0 ? 0 : std::bit_ceil(std::max(mapped_bytes, kGiB));
  const uint64_t work = round_up(limits.memory_bytes, 512 * kMiB);
  hardware.memory_bytes = work + work / 32 + hardware.pmem_bytes / 64 + 128 * kMiB;
  return hardware;
}

Hardware size_full_vm(const Limits& limits, bool has_agent, unsigned host_cpus) {
  const uint64_t for_system = has_agent ? limits.memory_bytes / 32 + 384 * kMiB : 0;
  return {.full = true,
          .memory_bytes = round_up(limits.memory_bytes + for_system, 2 * kMiB),
          .cpus = cpus_for(limits, host_cpus),
          .has_agent = has_agent,
          .has_balloon = true};
}

}  // namespace dsec::vm
