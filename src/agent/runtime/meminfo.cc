#include "agent/runtime/meminfo.h"

#include <algorithm>

#include "base/text.h"
#include "os/counters.h"

namespace dsec::agent {

std::string render_meminfo(uint64_t limit_bytes, std::string_view memory_stat) {
  const auto bytes_of = [&](std::string_view v2_key, std::string_view v1_key) {
    return counter_in(memory_stat, v2_key).value_or(counter_in(memory_stat, v1_key).value_or(0));
  };
  const uint64_t anonymous = std::min(bytes_of("anon", "rss"), limit_bytes);
  const uint64_t cached = std::min(bytes_of("file", "cache"), limit_bytes - anonymous);
  const uint64_t shared = std::min(bytes_of("shmem", "shmem"), cached);
  const uint64_t free = limit_bytes - anonymous - cached;

  const std::pair<std::string_view, uint64_t> rows[] = {
      {"MemTotal", limit_bytes},
      {"MemFree", free},
      {"MemAvailable", free + cached - shared},
      {"Buffers", 0},
      {"Cached", cached},
      {"SwapCached", 0},
      {"Active", bytes_of("active_anon", "active_anon") + bytes_of("active_file", "active_file")},
      {"Inactive",
       bytes_of("inactive_anon", "inactive_anon") + bytes_of("inactive_file", "inactive_file")},
      {"SwapTotal", 0},
      {"SwapFree", 0},
      {"Dirty", bytes_of("file_dirty", "dirty")},
      {"AnonPages", anonymous},
      {"Mapped", bytes_of("file_mapped", "mapped_file")},
      {"Shmem", shared},
      {"Slab", 0},
      {"SReclaimable", 0},
  };
  constexpr size_t kWidth = 26;
  std::string text;
  for (const auto& [name, bytes] : rows) {
    const std::string number = cat(std::min(bytes, limit_bytes) / 1024);
    text += cat(name, ':', std::string(kWidth - name.size() - number.size(), ' '), number, " kB\n");
  }
  return text;
}

}  // namespace dsec::agent
