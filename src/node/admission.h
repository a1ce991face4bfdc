// Lets creates in as there is room, in the order they came, and refuses the rest clearly.
#pragma once

#include <functional>
#include <list>

#include "async/event.h"
#include "backend/backend.h"

namespace dsec {

struct AdmissionPolicy {
  uint64_t max_sandboxes = 10'000;
  uint64_t max_queued = 32'000;
  uint64_t disk_reserve_bytes = kGiB;
};

struct Load {
  uint64_t sandboxes = 0;
  uint64_t requested_bytes = 0;
  MemoryGauge memory;
  uint64_t disk_free_bytes = 0;
};

// Why a sandbox with this memory request does not fit now. Empty if it does.
std::string shortage(uint64_t request_bytes, const Load& load, const AdmissionPolicy& policy);

// Says whether the caller has gone, so that waiting is pointless.
using Abandoned = std::function<bool()>;

// A first-come, first-served queue in front of a condition.
class Gate {
 public:
  // Gives what is in the way, or nothing.
  using Obstacle = std::function<std::string()>;

  // On success the obstacle was clear, with no suspension since. An error is no_capacity.
  Task<Result<>> pass(const Obstacle& obstacle, Deadline deadline, const Abandoned& abandoned);

  // The condition may have changed.
  void poke();
  size_t waiting() const { return queue_.size(); }

 private:
  std::list<Event> queue_;
  std::string last_obstacle_;
};

class Admission {
 public:
  Admission(AdmissionPolicy policy, Backend& backend, std::function<uint64_t()> disk_free_bytes);

  // Waits for room, and then for a turn to start. Success must be followed by started(), and
  // some time after that by release().
  Task<Result<>> admit(uint64_t request_bytes, Deadline deadline, const Abandoned& abandoned);
  // The same for a verifier, which does not queue behind creates: they may be waiting for the very
  // sandboxes that wait for it. For that reason too, a few at a time may pass the
  // limits on the count of sandboxes and on reserved memory.
  Task<Result<>> admit_verifier(uint64_t request_bytes, Deadline deadline,
                                const Abandoned& abandoned);
  void release_verifier(uint64_t request_bytes);
  // For one that has its room, and needs memory back. Success must be followed by started().
  Task<Result<>> readmit(uint64_t memory_bytes);
  void started();
  // Fails if that could never be admitted.
  Result<> check_size(uint64_t request_bytes);
  void release(uint64_t request_bytes);

  // For a sandbox that an earlier server admitted.
  void occupy(uint64_t request_bytes);

  bool is_short_of_room() const { return room_.waiting() > 0; }
  bool is_tearing_down() const { return tearing_down_ > 0; }

  // Destroys an instance off the request path. Starts wait while too many of these are behind.
  // `first` is awaited before anything of it goes.
  using LastLook = std::function<Task<>()>;
  void tear_down(std::shared_ptr<Instance> instance, LastLook first = {});

 private:
  Task<Result<>> take_turn(Deadline deadline, const Abandoned& abandoned);
  Task<> destroy(std::shared_ptr<Instance> instance, LastLook first);

  AdmissionPolicy policy_;
  Backend& backend_;
  std::function<uint64_t()> disk_free_bytes_;
  uint64_t sandboxes_ = 0;
  uint64_t requested_bytes_ = 0;
  unsigned verifiers_ = 0;
  unsigned starting_ = 0;
  unsigned tearing_down_ = 0;
  Gate room_;
  Gate room_to_verify_;
  Gate memory_;
  Gate turn_;
};

}  // namespace dsec
