// One turn of the agent's loop: everyone says what they wait for, and then asks what came.
#pragma once

#include <poll.h>

#include <vector>

#include "agent/runtime/work_clock.h"
#include "os/fd.h"

namespace dsec::agent {

class Poller {
 public:
  // A closed Fd is ignored.
  void want(const Fd& fd, short events);
  void wake_at(Deadline deadline) { deadline_ = std::min(deadline_, deadline); }
  void wait();

  // A hint only: the number may have been reused during this turn, so all I/O is non-blocking.
  bool ready(const Fd& fd) const;
  // This turn has the news of all that happened before then. A timeout is judged by it, since the
  // agent may be held up in mid-turn while a command ends in good time.
  Deadline began() const { return began_; }

 private:
  std::vector<pollfd> wanted_;
  std::vector<bool> ready_;
  Deadline deadline_ = kNever;
  Deadline began_;
};

// Something that the loop drives until it is done.
class Activity {
 public:
  virtual ~Activity() = default;
  virtual void wait_on(Poller& poller) = 0;
  virtual void advance(const Poller& poller) = 0;
  // True if the process was this activity's.
  virtual bool on_exit(pid_t pid, int status) = 0;
  virtual bool done() const = 0;
};

}  // namespace dsec::agent
