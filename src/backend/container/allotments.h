// Shares out what containers must not share, or should share evenly: id ranges and CPUs.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "base/result.h"

namespace dsec::container {

// Any thread may call any method.
class Allotments {
 public:
  // `nodes` has the CPUs of each NUMA node.
  Allotments(uint32_t slots, const std::vector<uint32_t>& cpus,
             std::vector<std::vector<uint32_t>> nodes = {});

  // A slot stands for a range of host ids. They are handed out in turn, so that the kernel has
  // long forgotten a range's last user by the time it comes up again.
  Result<uint32_t> take_slot();

  // The least taken CPUs, `cores` rounded up, in order. They are of one node, if one has as many.
  std::vector<uint32_t> take_cpus(double cores);

  // All of the least taken node that has as many. None, if the machine is one node or none has.
  std::vector<uint32_t> take_node(double cores);

  // For a container that an earlier server started.
  void claim(uint32_t slot, const std::vector<uint32_t>& cpus);
  void give_back(uint32_t slot, const std::vector<uint32_t>& cpus);
  void mark_cpus(const std::vector<uint32_t>& cpus, bool taken) { mark(UINT32_MAX, cpus, taken); }

 private:
  const std::vector<uint32_t>* node_for(double cores);
  void mark(uint32_t slot, const std::vector<uint32_t>& cpus, bool taken);

  std::mutex mutex_;
  std::vector<bool> slots_;
  uint32_t next_slot_ = 0;
  std::map<uint32_t, int> cpu_users_;
  std::vector<std::vector<uint32_t>> nodes_;
  std::vector<uint32_t> all_cpus_;
};

// Zero means the calling thread.
std::vector<uint32_t> cpus_of(pid_t pid);

// How many threads could run at once, if each may use only its own list of CPUs.
unsigned count_parallel(std::vector<std::vector<uint32_t>> masks);

// From the kernel's form: "0-3,8".
std::vector<uint32_t> parse_cpu_list(std::string_view text);
std::vector<std::vector<uint32_t>> numa_nodes();

}  // namespace dsec::container
