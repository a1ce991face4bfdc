// The part of the table of sandboxes that starts and ends verifiers.
#include "node/network/networks.h"
#include "node/sandboxes.h"

namespace dsec {

Task<Result<>> Sandboxes::launch_verifier(SandboxPtr verifier, SandboxPtr agent, bool join_network,
                                          Deadline deadline) {
  Record& record = verifier->record;
  const Shape& shape = record.description.shape;
  if (shape.kind != BackendKind::container) {
    const InstanceSpec spec = specify(record.description, verifier->stack);
    DSEC_CO_CHECK(co_await backend_.prepare(spec, deadline));
  }
  const uint64_t reserved = shape.memory_request_mb * kMiB;
  const Abandoned pointless = [&] { return !agent->live(); };
  if (const auto admitted = co_await admission_.admit_verifier(reserved, deadline, pointless);
      !admitted) {
    co_return agent->live() ? admitted : Failure(agent->gone());
  }
  const bool is_vm = shape.kind != BackendKind::container;
  const auto network_of = join_network && !is_vm ? agent->instance : nullptr;
  auto instance = co_await start_instance(record.description, verifier->stack, network_of);
  admission_.started();
  if (!instance) {
    admission_.release_verifier(reserved);
    co_await check_alive(agent);
    co_return Failure(agent->live() ? instance.error() : agent->gone());
  }
  verifier->instance = std::move(*instance);
  verifier->verifies = agent->record.id;
  record.state = State::running;
  record.description.created_at_ms = static_cast<uint64_t>(unix_millis());
  verifiers_.emplace(verifier->verifies, verifier);
  Result<> joined = agent->live() ? ok() : Failure(agent->gone());
  if (joined && join_network && is_vm) {
    joined = co_await networks_.join(verifier, agent);
  }
  if (!joined && verifier->live()) {
    stop_verifier(verifier, StopReason::deleted);
  }
  co_return joined;
}

void Sandboxes::stop_verifier(SandboxPtr verifier, StopReason reason) {
  verifier->record.state = state_after(reason);
  verifier->record.stop_reason = reason;
  verifier->stack.reset();
  networks_.discard(*verifier);
  auto entry = verifiers_.lower_bound(verifier->verifies);
  while (entry->second != verifier) {
    ++entry;
  }
  verifiers_.erase(entry);
  admission_.release_verifier(verifier->record.description.shape.memory_request_mb * kMiB);
  admission_.tear_down(std::exchange(verifier->instance, nullptr));
}

}  // namespace dsec
