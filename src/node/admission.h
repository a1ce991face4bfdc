// Lets creates in as there is room, and refuses the rest clearly. The job with the fewest sandboxes
// goes first.
#pragma once

#include "node/gate.h"
#include "node/load/pressure.h"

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
  bool is_urgent = false;  // It may use what is kept free for running sandboxes.
};

// Why a sandbox with this memory request does not fit now. Empty if it does.
std::string shortage(uint64_t request_bytes, const Load& load, const AdmissionPolicy& policy);

class Admission {
 public:
  Admission(AdmissionPolicy policy, Backend& backend, std::function<uint64_t()> disk_free_bytes);

  // Waits for room, and then for a turn to start. Success must be followed by started(), and
  // some time after that by release().
  Task<Result<>> admit(uint64_t request_bytes, Deadline deadline, const Abandoned& abandoned,
                       std::string job = {});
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
  void release(uint64_t request_bytes, const std::string& job = {});

  // For a sandbox that an earlier server admitted.
  void occupy(uint64_t request_bytes, const std::string& job = {});

  Load load() const {
    return {sandboxes_, requested_bytes_, backend_.memory(), disk_free_bytes_()};
  }
  // Why a create would have to queue for room. Empty if it would not.
  std::string obstacle(uint64_t request_bytes) const;

  bool is_short_of_room() const { return room_.waiting() > 0; }
  size_t waiting_for_room() const { return room_.waiting(); }
  size_t waiting() const { return room_.waiting() + room_to_verify_.waiting() + turn_.waiting(); }
  uint64_t requested_bytes() const { return requested_bytes_; }
  bool is_tearing_down() const { return tearing_down_ > 0; }

  // Destroys an instance off the request path. Starts wait while too many of these are behind.
  // `first` is awaited before anything of it goes.
  using LastLook = std::function<Task<>()>;
  void tear_down(std::shared_ptr<Instance> instance, LastLook first = {});

 private:
  Task<Result<>> take_turn(Deadline deadline, const Abandoned& abandoned, std::string job = {});
  Task<> destroy(std::shared_ptr<Instance> instance, LastLook first);

  AdmissionPolicy policy_;
  Backend& backend_;
  std::function<uint64_t()> disk_free_bytes_;
  uint64_t sandboxes_ = 0;
  uint64_t requested_bytes_ = 0;
  unsigned verifiers_ = 0;
  unsigned starting_ = 0;
  unsigned tearing_down_ = 0;
  std::map<std::string, uint64_t> jobs_;  // How many sandboxes each has, or is starting.
  Gate room_;
  Gate room_to_verify_;
  Gate memory_;
  Gate turn_;
};

}  // namespace dsec
