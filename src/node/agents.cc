#include "node/agents.h"

#include "backend/machine.h"
#include "base/log.h"

namespace dsec {

Task<Result<AgentLink>> Agents::open(SandboxPtr sandbox, std::string_view request,
                                     size_t largest_answer, Fd early) {
  // A paused VM reads nothing, so no pause may overlap a request that does not fit the socket.
  const unsigned weight = sandbox->machine() != nullptr && request.size() > 64 * kKiB ? 1 : 0;
  while (weight > 0 && sandbox->live() && (sandbox->changing || sandbox->paused())) {
    co_await sleep_for(100ms);
  }
  if (!sandbox->live()) {
    co_return Failure(sandbox->gone());
  }
  auto socket = early ? std::move(early) : sandbox->instance->connect();
  if (!socket) {
    const int reason = socket.error().os_error;
    if (reason == 0) {
      co_return Failure(socket.error());
    }
    if (reason != ECONNREFUSED && reason != ENOENT) {
      co_return fail(Code::no_capacity,
                     "the server cannot reach the sandbox now: ", std::strerror(reason),
                     "; try again");
    }
    co_await sandboxes_.give_up(sandbox);
    co_return Failure(sandbox->gone());
  }
  AgentLink link(std::move(*socket), largest_answer);
  sandbox->transfers += weight;
  auto sent = co_await link.send(request);
  sandbox->transfers -= weight;
  if (!sent) {
    co_return Failure(co_await explain(sandbox, sent.error()));
  }
  co_return link;
}

Task<Result<wire::Frame>> Agents::receive(SandboxPtr sandbox, AgentLink& link, Duration expected) {
  // An agent may itself be waiting for the store, and its clock stops while the work is frozen.
  constexpr int kMostStalls = 20;
  Deadline deadline = after(expected + kAgentPatience);
  Duration allowed_for = sandbox->stood_still();
  for (int stalls = 0; stalls <= kMostStalls;) {
    auto frame = co_await link.receive(deadline);
    if (frame || frame.error().os_error != ETIMEDOUT || !sandbox->live()) {
      co_return frame;
    }
    if (const Duration still = sandbox->stood_still() - allowed_for; still > Duration::zero()) {
      allowed_for += still;
      deadline = after(std::max<Duration>(still, 5s));
    } else if (co_await store_.has_stalled(sandbox, Clock::now() - kAgentPatience)) {
      ++stalls;
      deadline = after(kAgentPatience);
    } else {
      break;
    }
  }
  if (!sandbox->live()) {
    co_return Failure(sandbox->gone(Executed::unknown));
  }
  log_warning("the agent of sandbox ", sandbox->record.id, " is stuck; killing its processes");
  deadline = after(expected + kAgentPatience);
  if (const auto instance = sandbox->instance; instance->machine() == nullptr) {
    instance->kill_work();
  } else {
    // Or the agent's answer could come first, and the kill would hit the next command.
    co_await instance->machine()->end_work(kAgentPatience);
  }
  co_return co_await link.receive(std::max(deadline, after(1s)));
}

Task<Error> Agents::explain(SandboxPtr sandbox, Error error) {
  if (error.os_error == 0) {
    // Root in a guest can take from its agent whatever that needs.
    const bool is_the_guests = sandbox->machine() != nullptr &&
                               (error.code == Code::internal || error.code == Code::node_exhausted);
    co_return is_the_guests
        ? Error{Code::invalid_request, "the guest is damaged: " + error.message, error.executed}
        : error;
  }
  if (sandbox->live()) {
    log_warning("the agent of sandbox ", sandbox->record.id, " failed: ", error.message);
    co_await sandboxes_.give_up(sandbox);
  }
  co_return sandbox->gone(Executed::unknown);
}

Task<Error> Agents::explain_transfer(SandboxPtr sandbox, Deadline began, Error error) {
  if (error.os_error == 0) {
    error = co_await explain(sandbox, error);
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
