// How a CgroupTree takes a sandbox's memory.
#include <csignal>

#include "backend/container/cgroups.h"
#include "base/scope_exit.h"
#include "os/file.h"

namespace dsec::container {
namespace {

// v1's write returns only when nothing is left or a signal comes, and a running process can keep
// it from the first for good.
void force_empty(int root, const std::string& path, const std::atomic<bool>& cancelled) {
  struct sigaction interrupt{};
  interrupt.sa_handler = [](int) {};
  sigaction(SIGRTMIN, &interrupt, nullptr);
  sigevent to_this_thread{.sigev_signo = SIGRTMIN, .sigev_notify = SIGEV_THREAD_ID};
  to_this_thread._sigev_un._tid = gettid();
  timer_t timer{};
  const auto file = open_at(root, path, O_WRONLY);
  if (!file || timer_create(CLOCK_MONOTONIC, &to_this_thread, &timer) < 0) {
    return;
  }
  const ScopeExit end([&] { timer_delete(timer); });
  constexpr timespec kPeriod{0, 50'000'000};
  const itimerspec every{kPeriod, kPeriod};
  timer_settime(timer, 0, &every, nullptr);
  const Deadline deadline = after(30s);
  while (!cancelled && write(file->get(), "0", 1) < 0 && errno == EINTR &&
         Clock::now() < deadline) {
  }
}

}  // namespace

uint64_t CgroupTree::reclaim(const std::string& name, const std::atomic<bool>& cancelled) const {
  const Branch& memory = with(&Hierarchy::memory);
  const int root = memory.root.get();
  const uint64_t before = memory_used(name);
  if (memory.hierarchy.v2) {
    constexpr uint64_t kPiece = 16 * kMiB;
    std::ignore = write_setting(root, path_of(name, "memory.swap.max"), "max");
    // The write fails once the kernel finds less than it was asked for.
    for (uint64_t asked = 0; asked <= before && !cancelled; asked += kPiece) {
      if (!write_setting(root, path_of(name, "memory.reclaim"), cat(kPiece))) {
        break;
      }
    }
    std::ignore = write_setting(root, path_of(name, "memory.swap.max"), "0");
  } else {
    force_empty(root, path_of(name, "memory.force_empty"), cancelled);
  }
  return before - std::min(before, memory_used(name));
}

}  // namespace dsec::container
