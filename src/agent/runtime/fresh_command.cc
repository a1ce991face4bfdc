#include "agent/runtime/fresh_command.h"

namespace dsec::agent {
namespace {

class FreshCommand final : public Activity {
 public:
  FreshCommand(std::shared_ptr<Command> command, Child child, Workload& workload, Sink& sink)
      : command_(std::move(command)), child_(std::move(child)), workload_(workload), sink_(sink) {}

  void wait_on(Poller& poller) override {
    command_->wait_on(poller);
    child_.wait_on(poller);
  }

  void advance(const Poller& poller) override {
    command_->pump(poller);
    if (!child_.exited() && command_->overdue(poller.began())) {
      child_.kill();
      command_->stop(sink_);
    }
    auto ending = child_.ending();
    if (!ending) {
      return;
    }
    // If the agent was held up, the server has done the killing.
    const bool is_late = command_->overdue(WorkClock::now());
    const bool timed_out =
        *ending && (child_.killed() || (is_late && (*ending)->exit_code == kTimedOut.exit_code));
    command_->stop(sink_);
    command_->finish(timed_out ? kTimedOut : *ending, child_.leaf().take_usage());
    workload_.give_back(std::move(child_.leaf()));
  }

  bool on_exit(pid_t pid, int status) override { return child_.on_exit(pid, status); }
  bool done() const override { return command_->answered(); }

 private:
  std::shared_ptr<Command> command_;
  Child child_;
  Workload& workload_;
  Sink& sink_;
};

Result<Pipe> pipe_if(bool wanted, bool child_writes) {
  return wanted ? make_stdio_pipe(child_writes) : Pipe{};
}

}  // namespace

Result<std::unique_ptr<Activity>> start_fresh_command(std::shared_ptr<Command> command,
                                                      Workload& workload, Sink& sink) {
  const protocol::Run& request = command->request();
  DSEC_TRY(launch, plan_launch(request.program, workload.surroundings()));
  DSEC_TRY(in, pipe_if(!request.input.empty(), false));
  DSEC_TRY(out, make_stdio_pipe(true));
  DSEC_TRY(err, pipe_if(!request.program.merge_stderr, true));
  const Wiring wiring{in.reader.get(), out.writer.get(), (err.writer ? err : out).writer.get()};
  command->begin({std::move(in.writer), std::move(out.reader), std::move(err.reader)});
  DSEC_TRY(child, Child::start(workload, launch, wiring));
  command->launched();
  return std::make_unique<FreshCommand>(std::move(command), std::move(child), workload, sink);
}

}  // namespace dsec::agent
