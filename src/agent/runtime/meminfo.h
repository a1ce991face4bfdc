// The text of a sandbox's own /proc/meminfo.
#pragma once

#include <cstdint>
#include <string>

namespace dsec::agent {

// From the memory.stat of a v1 or v2 cgroup. Always the same length, so that it can be
// rewritten in place.
std::string render_meminfo(uint64_t limit_bytes, std::string_view memory_stat);

}  // namespace dsec::agent
