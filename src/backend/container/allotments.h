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
  Allotments(uint32_t slots, const std::vector<uint32_t>& cpus);

  // A slot stands for a range of host ids. They are handed out in turn, so that the kernel has
  // long forgotten a range's last user by the time it comes up again.
  Result<uint32_t> take_slot();

  // The least taken CPUs, `cores` rounded up, in order.
  std::vector<uint32_t> take_cpus(double cores);

  // For a container that an earlier server started.
  void claim(uint32_t slot, const std::vector<uint32_t>& cpus);
  void give_back(uint32_t slot, const std::vector<uint32_t>& cpus);
  void mark_cpus(const std::vector<uint32_t>& cpus, bool taken) { mark(UINT32_MAX, cpus, taken); }

 private:
  void mark(uint32_t slot, const std::vector<uint32_t>& cpus, bool taken);

  std::mutex mutex_;
  std::vector<bool> slots_;
  uint32_t next_slot_ = 0;
  std::map<uint32_t, int> cpu_users_;
};

// Zero means the calling thread.
std::vector<uint32_t> cpus_of(pid_t pid);

}  // namespace dsec::container
