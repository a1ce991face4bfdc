// A program started in a leaf of its own, and how it ended.
#pragma once

#include "agent/runtime/launch.h"
#include "agent/runtime/poller.h"
#include "agent/runtime/workload.h"
#include "os/file.h"
#include "os/process.h"

namespace dsec::agent {

// Where the child's descriptors come from. A negative one is /dev/null.
struct Wiring {
  int in = -1;
  int out = -1;
  int err = -1;
  bool terminal = false;  // `in` becomes the controlling terminal.
  int first_extra = 0;    // If not zero, the child gets `extra` as this number and the next.
  int extra[2] = {-1, -1};
};

struct Ending {
  protocol::Outcome outcome = protocol::Outcome::exited;
  uint8_t exit_code = 0;
};

constexpr Ending kTimedOut{protocol::Outcome::timed_out, 137};

Ending ending_of_status(int wait_status);

// A death by SIGKILL, seen directly or through a shell, while the memory limit was killing.
Ending blame_memory(Ending ending, uint64_t oom_kills);

// Any user may open it again through /dev/stdout, and our end does not block.
Result<Pipe> make_stdio_pipe(bool child_writes);

// Waits until a killed leaf is empty and its dead are reaped, or until that has taken too long.
class Clearance {
 public:
  void wait_on(Poller& poller) const { poller.wake_at(WorkClock::after(2ms)); }
  bool reached(const Leaf& leaf);

 private:
  Deadline give_up_ = WorkClock::after(5s);
  Deadline settled_ = kNever;
};

class Child {
 public:
  static Result<Child> start(Workload& workload, const Launch& launch, const Wiring& wiring);

  pid_t pid() const { return pid_; }
  Leaf& leaf() { return leaf_; }
  bool on_exit(pid_t pid, int status);
  bool exited() const { return status_.has_value(); }

  // Kills all in its leaf.
  void kill();
  bool killed() const { return clearance_.has_value(); }
  void wait_on(Poller& poller) const;

  // Once it has exited and, if it was killed, all that it started has too. An error means that
  // the platform failed to start the program.
  std::optional<Result<Ending>> ending();

 private:
  pid_t pid_ = 0;
  Leaf leaf_;
  Fd failure_;
  std::optional<int> status_;
  std::optional<Clearance> clearance_;
};

}  // namespace dsec::agent
