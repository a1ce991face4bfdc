// Commands and background processes in a sandbox.
#pragma once

#include "node/disk_guard.h"
#include "node/steps.h"

namespace dsec {

class Commands;
struct LoadControl;
class Stopwatch;

constexpr uint64_t kLargestOutput = 16 * kMiB;

// How a background process ended, and the start of its output. Stored in wire form.
struct ProcessEnd {
  protocol::Outcome outcome = protocol::Outcome::exited;
  uint8_t exit_code = 0;
  std::string out;
  std::string err;
  bool truncated = false;
  DSEC_WIRE(outcome, exit_code, out, err, truncated)
};

// A background process's output, as it comes. The first to see the process end logs that.
class OutputStream {
 public:
  // Nothing, if there was silence until the deadline.
  using Item = std::variant<std::monostate, protocol::Output, protocol::ProcessState>;

  OutputStream(Commands& commands, SandboxPtr sandbox, AgentLink link, protocol::Watch request)
      : commands_(commands),
        sandbox_(std::move(sandbox)),
        link_(std::move(link)),
        process_(request.process),
        end_{.truncated = request.offset > 0 || request.resumes} {}

  Task<Result<Item>> next(Deadline deadline);

 private:
  void keep(const protocol::Output& output);
  Task<> log_end(Result<protocol::ProcessState> ending);
  Task<Result<protocol::ProcessState>> vouch_for(protocol::ProcessState ended);

  Commands& commands_;
  SandboxPtr sandbox_;
  AgentLink link_;
  uint32_t process_;
  ProcessEnd end_;
  // A background process is not activity, but its reader is.
  std::unique_ptr<Busy> busy_ = std::make_unique<Busy>(sandbox_);
};

class Commands {
 public:
  Commands(Backend& backend, Agents& agents, Steps& steps, DiskGuard& disk, LoadControl& load)
      : backend_(backend), agents_(agents), steps_(steps), disk_(disk), load_(load) {}

  // At start-up. Logs the results of the commands that were running when the last server died,
  // which would go with their sandbox if nobody asked again.
  void adopt(const SandboxPtr& sandbox);

  // Fills in the request's token.
  Task<Result<Stepped<protocol::Finished>>> run(SandboxPtr sandbox, protocol::Run& request,
                                                const Step& step);

  // For a verifier, which has no log.
  Task<Result<protocol::Finished>> run_unlogged(SandboxPtr sandbox, protocol::Run request);

  Task<Result<Stepped<protocol::ProcessState>>> start(SandboxPtr sandbox, protocol::Start request,
                                                      const Step& step);
  Task<Result<std::vector<protocol::ProcessState>>> list(SandboxPtr sandbox);
  // An error if it has ended, and the store has made its outcome void.
  Task<Result<>> check_ending(SandboxPtr sandbox, const protocol::ProcessState& process);
  Task<Result<OutputStream>> watch(SandboxPtr sandbox, protocol::Watch request);

  // Sends an Input, Signal, Resize or Kill. Gives whether it was a replay.
  template <class Request>
  Task<Result<bool>> control(SandboxPtr sandbox, trajectory::Kind kind, Request& request,
                             const Step& step) {
    const auto encode = [&request]([[maybe_unused]] uint64_t token) {
      if constexpr (requires { request.token; }) {
        request.token = token;
      }
      return wire::encode(request);
    };
    return control(std::move(sandbox), {step, kind, wire::encode_fields(request)}, encode);
  }

 private:
  friend class OutputStream;

  Task<> rejoin(SandboxPtr sandbox, trajectory::Intent intent);
  Task<Result<StepResult>> run_step(SandboxPtr sandbox, protocol::Run& request, StepRequest& step);
  Task<Result<bool>> control(SandboxPtr sandbox, StepRequest request,
                             std::function<std::string(uint64_t token)> encode);
  Task<Result<Answer>> execute(SandboxPtr sandbox, protocol::Run& request, Deadline first_began,
                               Fd early, std::optional<AgentLink>& link);
  Task<Result<wire::Frame>> await_result(SandboxPtr sandbox, const protocol::Run& request,
                                         AgentLink& link, Stopwatch& stopwatch);
  Task<Result<>> check_cause(SandboxPtr sandbox, const protocol::Finished& result, Deadline began);

  Backend& backend_;
  Agents& agents_;
  Steps& steps_;
  DiskGuard& disk_;
  LoadControl& load_;
};

}  // namespace dsec
