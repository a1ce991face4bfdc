// Commands and background processes in a sandbox.
#pragma once

#include "node/disk_guard.h"
#include "node/steps.h"

namespace dsec {

constexpr uint64_t kLargestOutput = 16 * kMiB;

// A background process's output, as it comes.
class OutputStream {
 public:
  // Nothing, if there was silence until the deadline.
  using Item = std::variant<std::monostate, protocol::Output, protocol::ProcessState>;

  OutputStream(Agents& agents, SandboxPtr sandbox, AgentLink link)
      : agents_(agents), sandbox_(std::move(sandbox)), link_(std::move(link)) {}

  Task<Result<Item>> next(Deadline deadline);

 private:
  Agents& agents_;
  SandboxPtr sandbox_;
  AgentLink link_;
  // A background process is not activity, but its reader is.
  std::unique_ptr<Busy> busy_ = std::make_unique<Busy>(sandbox_);
};

class Commands {
 public:
  Commands(Backend& backend, Agents& agents, Steps& steps, DiskGuard& disk)
      : backend_(backend), agents_(agents), steps_(steps), disk_(disk) {}

  // Fills in the request's token.
  Task<Result<Stepped<protocol::Finished>>> run(SandboxPtr sandbox, protocol::Run& request,
                                                const Step& step);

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
  Task<Result<bool>> control(SandboxPtr sandbox, StepRequest request,
                             std::function<std::string(uint64_t token)> encode);
  Task<Result<Answer>> execute(SandboxPtr sandbox, const protocol::Run& request,
                               Deadline first_began, Fd early, std::optional<AgentLink>& link);
  Task<Result<wire::Frame>> await_result(SandboxPtr sandbox, const protocol::Run& request,
                                         AgentLink& link);
  Task<Result<>> check_cause(SandboxPtr sandbox, const protocol::Finished& result, Deadline began);

  Backend& backend_;
  Agents& agents_;
  Steps& steps_;
  DiskGuard& disk_;
};

}  // namespace dsec
