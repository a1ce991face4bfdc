#include "backend/container/batch_cores.h"

#include <sys/prctl.h>

#include <thread>

#include "os/process.h"

namespace dsec::container {

bool has_core_scheduling() {
  uint64_t cookie = 0;
  return prctl(PR_SCHED_CORE, PR_SCHED_CORE_GET, 0, PR_SCHED_CORE_SCOPE_THREAD, &cookie) == 0;
}

void BatchCores::add(int proc, pid_t pid, uint64_t start_time) {
  constexpr size_t kMostHolders = 16'384;
  if (!has_core_scheduling()) {
    return;
  }
  const auto share = [](int command, pid_t other) {
    return prctl(PR_SCHED_CORE, command, other, PR_SCHED_CORE_SCOPE_THREAD, 0) == 0;
  };
  const std::lock_guard lock(mutex_);
  while (!holders_.empty() &&
         start_time_of(proc, holders_.back().pid) != holders_.back().start_time) {
    holders_.pop_back();
  }
  // A cookie passes only through the caller, which then keeps it.
  std::jthread([&] {
    if (holders_.empty() || !share(PR_SCHED_CORE_SHARE_FROM, holders_.back().pid)) {
      share(PR_SCHED_CORE_CREATE, 0);
    }
    share(PR_SCHED_CORE_SHARE_TO, pid);
  }).join();
  if (holders_.size() == kMostHolders) {
    holders_.erase(holders_.begin());
  }
  holders_.push_back({pid, start_time});
}

}  // namespace dsec::container
