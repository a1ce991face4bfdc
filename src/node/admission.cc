#include "node/admission.h"

namespace dsec {
namespace {

constexpr uint64_t kLeastFreeMemory = 32 * kMiB;
constexpr unsigned kMostTearingDown = 64;

}  // namespace

std::string shortage(uint64_t request_bytes, const Load& load, const AdmissionPolicy& policy) {
  if (load.sandboxes >= policy.max_sandboxes) {
    return cat("it holds its limit of ", policy.max_sandboxes,
               " sandboxes (admission.max_sandboxes)");
  }
  if (request_bytes > 0 && load.requested_bytes + request_bytes > load.memory.capacity_bytes) {
    return cat(load.requested_bytes / kMiB, " of its ", load.memory.capacity_bytes / kMiB,
               " MiB of memory are reserved by memory_request_mb");
  }
  if (load.memory.free_bytes < std::max(request_bytes, kLeastFreeMemory) ||
      (!load.is_urgent && pressure_of(load.memory) >= Pressure::closed)) {
    return cat("only ", load.memory.free_bytes / kMiB, " MiB of its memory are free");
  }
  if (load.disk_free_bytes < policy.disk_reserve_bytes) {
    return cat("only ", load.disk_free_bytes / kMiB,
               " MiB of its disk are free (admission.disk_reserve_mb)");
  }
  return {};
}

Admission::Admission(AdmissionPolicy policy, Backend& backend,
                     std::function<uint64_t()> disk_free_bytes)
    : policy_(policy), backend_(backend), disk_free_bytes_(std::move(disk_free_bytes)) {
  const Gate::Rank by_share = [this](const std::string& job) {
    const auto found = jobs_.find(job);
    return found == jobs_.end() ? 0 : found->second;
  };
  room_ = Gate(by_share);
  turn_ = Gate(by_share);
}

Result<> Admission::check_size(uint64_t request_bytes) {
  if (const uint64_t capacity = backend_.memory().capacity_bytes; request_bytes > capacity) {
    return fail(Code::invalid_request, "memory_request_mb is more than the ", capacity / kMiB,
                " MiB that this node has for all sandboxes; lower it");
  }
  return {};
}

std::string Admission::obstacle(uint64_t request_bytes) const {
  const std::string lack = shortage(request_bytes, load(), policy_);
  return lack.empty() && is_short_of_room() ? "other creates are waiting for room" : lack;
}

Task<Result<>> Admission::admit(uint64_t request_bytes, Deadline deadline,
                                const Abandoned& abandoned, std::string job) {
  DSEC_CO_CHECK(check_size(request_bytes));
  const Gate::Obstacle lack_of_room = [&] { return shortage(request_bytes, load(), policy_); };
  if (room_.waiting() >= policy_.max_queued) {
    if (const std::string lack = lack_of_room(); room_.waiting() > 0 || !lack.empty()) {
      co_return fail(Code::no_capacity, "the node is full, and ", room_.waiting(),
                     " creates are queued (admission.max_queued)", lack.empty() ? "" : ": ", lack);
    }
  }
  DSEC_CO_CHECK(co_await room_.pass(lack_of_room, deadline, abandoned, job));
  occupy(request_bytes, job);
  const auto turn = co_await take_turn(deadline, abandoned, job);
  if (!turn) {
    release(request_bytes, job);
  }
  co_return turn;
}

Task<Result<>> Admission::admit_verifier(uint64_t request_bytes, Deadline deadline,
                                         const Abandoned& abandoned) {
  const Gate::Obstacle lack_of_room = [&] {
    const bool is_among_few = verifiers_ < backend_.parallelism();
    const Load load{is_among_few ? 0 : sandboxes_, is_among_few ? 0 : requested_bytes_,
                    backend_.memory(), disk_free_bytes_(), is_among_few};
    return shortage(request_bytes, load, policy_);
  };
  if (room_to_verify_.waiting() > policy_.max_queued) {
    co_return fail(Code::no_capacity, "the node is full, and ", room_to_verify_.waiting(),
                   " verifies are queued (admission.max_queued)");
  }
  DSEC_CO_CHECK(co_await room_to_verify_.pass(lack_of_room, deadline, abandoned));
  ++verifiers_;
  occupy(request_bytes);
  const auto turn = co_await take_turn(deadline, abandoned);
  if (!turn) {
    release_verifier(request_bytes);
  }
  co_return turn;
}

void Admission::release_verifier(uint64_t request_bytes) {
  --verifiers_;
  release(request_bytes);
}

Task<Result<>> Admission::readmit(uint64_t memory_bytes) {
  const Gate::Obstacle lack = [&]() -> std::string {
    const uint64_t free = backend_.memory().free_bytes;
    // The gauge lags, and those that are starting have yet to take theirs.
    const bool fits = free >= memory_bytes * (starting_ + 1) + kLeastFreeMemory;
    return fits ? "" : cat("only ", free / kMiB, " MiB of its memory are free for a paused VM");
  };
  const Abandoned never = [] { return false; };
  DSEC_CO_CHECK(co_await memory_.pass(lack, after(60s), never));
  co_return co_await take_turn({}, never);
}

// This wait ends as fast as the node can work, so wait_s does not cut it short.
Task<Result<>> Admission::take_turn(Deadline deadline, const Abandoned& abandoned,
                                    std::string job) {
  const Gate::Obstacle backlog = [&]() -> std::string {
    const bool behind = starting_ >= backend_.parallelism() || tearing_down_ >= kMostTearingDown;
    return behind ? "it is behind with starts and teardowns" : "";
  };
  DSEC_CO_CHECK(
      co_await turn_.pass(backlog, std::max(deadline, after(10min)), abandoned, std::move(job)));
  ++starting_;
  co_return ok();
}

void Admission::started() {
  --starting_;
  turn_.poke();
}

void Admission::occupy(uint64_t request_bytes, const std::string& job) {
  ++jobs_[job];
  ++sandboxes_;
  requested_bytes_ += request_bytes;
}

void Admission::release(uint64_t request_bytes, const std::string& job) {
  if (--jobs_[job] == 0) {
    jobs_.erase(job);
  }
  --sandboxes_;
  requested_bytes_ -= request_bytes;
  room_to_verify_.poke();
  room_.poke();
}

void Admission::tear_down(std::shared_ptr<Instance> instance, LastLook first) {
  ++tearing_down_;
  spawn(destroy(std::move(instance), std::move(first)));
}

Task<> Admission::destroy(std::shared_ptr<Instance> instance, LastLook first) {
  if (first) {
    co_await first();
  }
  co_await backend_.destroy(std::move(instance));
  --tearing_down_;
  turn_.poke();
}

}  // namespace dsec
