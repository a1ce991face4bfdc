// A background process, on pipes or on a terminal, with its readers and its queued input.
#pragma once

#include <deque>

#include "agent/runtime/child.h"
#include "agent/runtime/connection.h"
#include "agent/runtime/output_log.h"
#include "agent/runtime/spent_tokens.h"

namespace dsec::agent {

class Background final : public Activity {
 public:
  static Result<std::unique_ptr<Background>> start(uint32_t id, const protocol::Start& request,
                                                   Workload& workload, Sink& sink,
                                                   SpentTokens& spent);
  ~Background() override;

  const protocol::ProcessState& state() const { return state_; }
  uint64_t token() const { return token_; }
  Deadline ended_at() const { return ended_at_; }
  bool was_seen_to_end() const { return was_seen_to_end_; }
  bool watched() const { return !watchers_.empty() || is_awaited(); }

  // Each answers the peer, now or later.
  void handle(const protocol::Watch& request, const Peer& peer);
  void handle(const protocol::Input& request, const Peer& peer);
  void handle(const protocol::Signal& request, const Peer& peer);
  void handle(const protocol::Resize& request, const Peer& peer);
  void handle(const protocol::Kill& request, const Peer& peer);

  void wait_on(Poller& poller) override;
  void advance(const Poller& poller) override;
  bool on_exit(pid_t pid, int status) override { return child_.on_exit(pid, status); }
  bool done() const override { return !state_.running; }

 private:
  struct Watcher {
    Peer peer;
    uint64_t offset;
  };

  struct WaitingInput {
    protocol::Input request;
    Peer peer;
    Deadline deadline;
  };

  Background(Child child, Workload& workload, Sink& sink, SpentTokens& spent);

  bool is_awaited() const { return awaited_until_ != kNever; }
  bool has_room();
  size_t read_from(Fd& stream, size_t most = 64 * kKiB);
  void feed_input();
  void feed_watchers();
  void end(const Result<Ending>& ending);

  Child child_;
  Workload& workload_;
  Sink& sink_;
  SpentTokens& spent_;
  uint64_t token_ = 0;
  protocol::ProcessState state_;
  std::optional<Error> failure_;  // The platform could not start it.
  bool terminal_ = false;
  bool keep_output_ = false;
  bool no_input_ = false;
  bool was_seen_to_end_ = false;
  bool timed_out_ = false;
  bool close_input_ = false;
  Deadline deadline_ = kNever;
  Deadline awaited_until_ = kNever;
  Deadline ended_at_ = kNever;
  uint64_t oom_kills_before_;
  Fd in_;
  Fd out_;
  Fd err_;
  Outbox input_;
  std::deque<WaitingInput> waiting_input_;
  OutputLog log_;
  uint64_t delivered_ = 0;
  std::vector<Watcher> watchers_;
  std::vector<Peer> killers_;
};

}  // namespace dsec::agent
