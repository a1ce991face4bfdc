// One call, from its start until none of its processes is left.
#pragma once

#include "agent/fncall/zygote.h"

namespace dsec::agent {

struct Watched {
  int server;            // The worker gives up when this closes.
  const Fd& deaths;      // A signalfd for SIGCHLD.
  const Zygote* zygote;  // Null unless the spare is its fork.
};

// Given the result, once.
using Answer = std::function<Result<>(protocol::Called&)>;

// The call's files must be in place. Gives whether the worker can go on. An error is the
// platform's.
Result<bool> execute(Bench& bench, Spare spare, const protocol::Call& call, std::string_view orders,
                     const Watched& watched, const Answer& answer);

}  // namespace dsec::agent
