// The server's end of a FnCall worker. Everything read here is untrusted.
#pragma once

#include "backend/agent_link.h"
#include "backend/container/fittings.h"
#include "backend/fncall/cdi.h"

namespace dsec::fncall {

// What makes a container a worker, with a GPU or with none. Blocks.
Result<container::Fittings> worker_fittings(const Gpu* gpu);

// Closing it ends the worker. After any error it is useless.
class WorkerLink {
 public:
  explicit WorkerLink(Fd socket) : link_(std::move(socket), protocol::kLargestCall) {}

  Task<Result<protocol::Ready>> prepare(const protocol::Prepare& request);

  // `call` is not read after the first suspension.
  Task<Result<protocol::Called>> call(const protocol::Call& call, const TimeLeft& time_left);

  // After each call, until nothing of it is left.
  Task<Result<protocol::Ready>> recover();

 private:
  AgentLink link_;
};

}  // namespace dsec::fncall
