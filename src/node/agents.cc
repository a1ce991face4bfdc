#include "node/agents.h"

#include "base/log.h"

namespace dsec {

Task<Result<AgentLink>> Agents::open(SandboxPtr sandbox, std::string_view request,
                                     size_t largest_answer, Fd early) {
  co_await until_thawed(sandbox);
  if (!sandbox->running()) {
    co_return Failure(sandbox->gone());
  }
  auto socket = early ? std::move(early) : sandbox->instance->connect();
  if (!socket) {
    const int reason = socket.error().os_error;
    if (reason != ECONNREFUSED && reason != ENOENT) {
      co_return fail(Code::no_capacity,
                     "the server cannot reach the sandbox now: ", std::strerror(reason),
                     "; try again");
    }
    co_await sandboxes_.stop(sandbox, StopReason::crashed);
    co_return Failure(sandbox->gone());
  }
  AgentLink link(std::move(*socket), largest_answer);
  if (auto sent = co_await link.send(request); !sent) {
    co_return Failure(co_await explain(sandbox, sent.error()));
  }
  co_return link;
}

Task<Result<wire::Frame>> Agents::receive(SandboxPtr sandbox, AgentLink& link, Duration expected) {
  // An agent may itself be waiting for the store, or for a child that a snapshot holds still.
  constexpr int kExtensions = 20;
  Deadline deadline = after(expected + kAgentPatience);
  for (int extensions = 0; extensions <= kExtensions; ++extensions) {
    auto frame = co_await link.receive(deadline);
    if (frame || frame.error().os_error != ETIMEDOUT || !sandbox->running()) {
      co_return frame;
    }
    if (sandbox->thawed) {
      co_await until_thawed(sandbox);
    } else if (!co_await store_.has_stalled(sandbox, Clock::now() - kAgentPatience)) {
      break;
    }
    deadline = after(kAgentPatience);
  }
  if (!sandbox->running()) {
    co_return Failure(sandbox->gone(Executed::unknown));
  }
  log_warning("the agent of sandbox ", sandbox->record.id, " is stuck; killing its processes");
  sandbox->instance->kill_work();
  co_return co_await link.receive(after(expected + kAgentPatience));
}

Task<Error> Agents::explain(SandboxPtr sandbox, Error error) {
  if (error.os_error == 0) {
    co_return error;
  }
  if (sandbox->running()) {
    log_warning("the agent of sandbox ", sandbox->record.id, " failed: ", error.message);
    co_await sandboxes_.stop(sandbox, StopReason::crashed);
  }
  co_return sandbox->gone(Executed::unknown);
}

Task<Error> Agents::explain_transfer(SandboxPtr sandbox, Deadline began, Error error) {
  if (error.os_error == 0) {
    co_return co_await store_.explain(sandbox, began, error);
  }
  const std::string probe = wire::encode(protocol::List{});
  auto answer = co_await call<protocol::Processes>(sandbox, probe);
  if (!answer) {
    answer.error().executed = Executed::unknown;
    co_return answer.error();
  }
  error = {Code::transfer_interrupted,
           "the sandbox killed or stalled the transfer, or has no memory left for it",
           Executed::unknown};
  co_return co_await store_.explain(sandbox, began, error);
}

}  // namespace dsec
