// Reaching a sandbox's agent, and deciding what a broken link means.
#pragma once

#include "backend/agent_link.h"
#include "node/sandboxes.h"

namespace dsec {

// How long an agent may take over anything that waits for no command.
constexpr Duration kAgentPatience = 30s;

class Agents {
 public:
  Agents(Sandboxes& sandboxes, StoreWatch& store) : sandboxes_(sandboxes), store_(store) {}

  StoreWatch& store() { return store_; }
  Sandboxes& sandboxes() { return sandboxes_; }

  // Connects, unless `early` already is, and sends a frame made by wire::encode.
  Task<Result<AgentLink>> open(SandboxPtr sandbox, std::string_view request,
                               size_t largest_answer = 2 * protocol::kLargestChunk, Fd early = {});

  // Waits for an answer that is due within `expected`. A sandbox can hold its agent up on a lock
  // in the kernel, so one that is late has the sandbox's processes killed, and one more chance.
  Task<Result<wire::Frame>> receive(SandboxPtr sandbox, AgentLink& link, Duration expected);

  // One request and its one answer.
  template <class Answer>
  Task<Result<Answer>> call(SandboxPtr sandbox, std::string_view request, Duration expected = {}) {
    const auto instance = sandbox->instance;
    DSEC_CO_TRY(link, co_await open(sandbox, request));
    const auto frame = co_await receive(sandbox, link, expected);
    auto answer = frame.and_then(AgentLink::read<Answer>);
    if (!answer && sandbox->live() && sandbox->instance != instance) {
      co_return fail(Code::no_capacity, "the sandbox was being rolled back; try again");
    }
    if (!answer) {
      co_return Failure(co_await explain(sandbox, answer.error()));
    }
    co_return answer;
  }

  // An error that the agent reported passes through. One of the link means that the sandbox has
  // stopped or that its agent is dead, stuck or talking nonsense; it is then declared lost.
  Task<Error> explain(SandboxPtr sandbox, Error error);

  // The same for a transfer, whose other end is a process that the sandbox itself can kill.
  Task<Error> explain_transfer(SandboxPtr sandbox, Deadline began, Error error);

 private:
  Sandboxes& sandboxes_;
  StoreWatch& store_;
};

}  // namespace dsec
