// One Run, however it is executed: its streams, its clock, and its answer.
#pragma once

#include "agent/runtime/capture.h"
#include "agent/runtime/child.h"
#include "agent/runtime/connection.h"

namespace dsec::agent {

class Command {
 public:
  struct Streams {
    Fd in;
    Fd out;
    Fd err;
  };

  Command(protocol::Run request, const Workload& workload);

  const protocol::Run& request() const { return request_; }

  // Whoever attaches gets the answer, now or when there is one.
  void attach(const Peer& peer);
  bool answered() const { return answer_.has_value(); }
  // Whether it failed without running, so that its token may be used again.
  bool never_ran() const;

  void begin(Streams streams);
  // Its timeout counts from here, since a launch can wait long for the kernel's locks.
  void launched();
  void expire();
  void wait_on(Poller& poller);
  void pump(const Poller& poller);
  bool overdue(Deadline at) const { return at >= deadline_; }

  // Takes the output written so far and stops the clock. Later output is dropped.
  void stop(Sink& sink);
  void finish(const Result<Ending>& ending, const Usage& usage, bool shell_reset = false);
  // The command could not be started. If the sandbox brought that on itself, it is a result.
  void refuse(const Error& error);

 private:
  void answer(Result<protocol::Finished> answer);
  void tell(Connection& peer) const;

  protocol::Run request_;
  const Workload& workload_;
  std::vector<Peer> peers_;
  Streams streams_;
  bool polled_ = false;
  Outbox input_;
  Capture out_;
  Capture err_;
  std::optional<Deadline> began_;
  Deadline launched_;
  Deadline deadline_ = kNever;
  Duration wall_{};
  uint64_t oom_kills_before_ = 0;
  std::optional<Result<protocol::Finished>> answer_;
};

}  // namespace dsec::agent
