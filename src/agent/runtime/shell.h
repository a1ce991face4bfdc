// A named, persistent shell and its queue of commands.
#pragma once

#include <deque>

#include "agent/runtime/command.h"
#include "agent/runtime/shell_script.h"

namespace dsec::agent {

class Shell final : public Activity {
 public:
  Shell(Workload& workload, Sink& sink);
  ~Shell() override;

  void enqueue(std::shared_ptr<Command> command);
  size_t queued() const { return queue_.size(); }

  void wait_on(Poller& poller) override;
  void advance(const Poller& poller) override;
  bool on_exit(pid_t pid, int status) override;
  bool done() const override { return empty() && !ended_unseen_; }
  bool empty() const { return !process_ && queue_.empty(); }

 private:
  struct Process {
    Child child;
    ShellScript script;
    uid_t uid;
    Fd input;
    Fd status;
    Outbox outbox;
    std::string status_text;
    uint8_t last_status = 0;
  };

  enum class Phase : uint8_t {
    idle,
    running,
    seeking_children,  // Timed out. Is it in a program, or in its own code?
    abandoning,        // Its programs are killed, and it is asked to drop the rest.
    killing,
  };

  void start_next();
  Result<> start_process(const protocol::Program& program);
  Result<> send(Command& command);
  Result<> make_folder();
  Result<> write_input(std::string_view bytes) const;
  Result<Fd> make_fifo(const char* name) const;
  Result<Leaf> move_to_new_leaf();
  void read_status();
  void advance_command(Deadline now);
  void abandon_command();
  void finish(const Result<Ending>& ending);
  void forget_process();

  Workload& workload_;
  Sink& sink_;
  std::string folder_name_;
  Fd folder_;
  std::optional<Process> process_;
  std::deque<std::shared_ptr<Command>> queue_;  // The first runs unless the phase is idle.
  Phase phase_ = Phase::idle;
  Deadline phase_deadline_ = kNever;
  uint64_t serial_ = 0;
  bool ended_unseen_ = false;  // It died between commands, and the next result must say so.
  std::optional<uint8_t> reported_;
  std::optional<Leaf> abandoned_leaf_;
  std::optional<Clearance> clearance_;
};

}  // namespace dsec::agent
