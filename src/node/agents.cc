#include "node/agents.h"

#include "base/log.h"

namespace dsec {

Task<Result<AgentLink>> Agents::open(SandboxPtr sandbox, std::string_view request,
                                     size_t largest_answer, Fd early) {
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
  auto frame = co_await link.receive(after(expected + kAgentPatience));
  if (frame || frame.error().os_error != ETIMEDOUT || !sandbox->running()) {
    co_return frame;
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

Task<Error> Agents::explain_transfer(SandboxPtr sandbox, Error error) {
  if (error.os_error == 0) {
    co_return error;
  }
  const std::string probe = wire::encode(protocol::List{});
  auto answer = co_await call<protocol::Processes>(sandbox, probe);
  if (!answer) {
    answer.error().executed = Executed::unknown;
    co_return answer.error();
  }
  co_return Error{Code::transfer_interrupted,
                  "the sandbox killed or stalled the transfer, or has no memory left for it",
                  Executed::unknown};
}

}  // namespace dsec
