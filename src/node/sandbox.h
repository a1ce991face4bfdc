// A sandbox: what was asked for, what is stored, and what a live one adds.
#pragma once

#include "agent/protocol/wire.h"
#include "async/event.h"
#include "backend/backend.h"

namespace dsec {

// Both are stored by number, so new values go at the end.
enum class State : uint8_t { starting, running, stopped, lost };
enum class StopReason : uint8_t {
  none,
  deleted,
  idle_ttl,
  disk_limit,
  shutdown,
  crashed,
  node_lost
};

std::string_view name_of(State state);
std::string_view name_of(StopReason reason);
State state_after(StopReason reason);

// What makes a sandbox the one that a key stands for. Stored in wire form.
struct Shape {
  std::string image;
  std::vector<std::string> env;  // NAME=VALUE, sorted.
  std::string workdir;
  std::string user;
  uint64_t memory_limit_mb = 0;
  uint64_t memory_request_mb = 0;
  uint64_t cpu_millis = 0;
  uint64_t disk_limit_mb = 0;
  uint64_t pids_limit = 0;
  std::vector<std::string> layers;
  DSEC_WIRE(image, env, workdir, user, memory_limit_mb, memory_request_mb, cpu_millis,
            disk_limit_mb, pids_limit, layers)
};

// What never changes after the create. Stored in wire form.
struct Description {
  Shape shape;
  std::string backend;
  std::string image_digest;
  std::vector<std::string> layer_digests;
  std::vector<std::string> labels;  // NAME=VALUE, sorted.
  std::vector<std::string> warnings;
  Qos qos = Qos::latency;
  uint64_t idle_ttl_ms = 0;
  uint64_t created_at_ms = 0;
  std::string stack;  // The id of its Stack.
  DSEC_WIRE(shape, backend, image_digest, layer_digests, labels, warnings, qos, idle_ttl_ms,
            created_at_ms, stack)
};

struct Record {
  int64_t serial = 0;  // In order of creation, on this node.
  std::string id;
  std::string job;  // Empty: none.
  std::string key;
  State state = State::starting;
  StopReason stop_reason = StopReason::none;
  std::string handle;
  Description description;
};

// Touched only by jobs of the state store.
struct History {
  uint64_t next_index = 0;
  uint64_t stored_bytes = 0;
};

// Kept by the disk guard.
struct DiskUse {
  uint64_t bytes = 0;
  uint64_t node_growth = 0;  // The node's total, when `bytes` was measured.
  uint64_t cpu_us = 0;
  uint64_t killed_at_bytes = 0;
  bool blocked = false;
  Deadline last_over = Deadline::min();
};

// A background process, as the store's watch knows it.
struct ProcessRecord {
  uint32_t id = 0;
  Deadline began;
  std::optional<Result<>> verdict;
};

struct Stack;

struct Sandbox {
  Record record;
  std::shared_ptr<Instance> instance;  // Null once it has stopped.
  unsigned requests = 0;               // In flight.
  Deadline last_active = Clock::now();
  History history;
  DiskUse disk;
  bool being_measured = false;
  std::shared_ptr<Stack> stack;   // Null once it has stopped.
  std::shared_ptr<Event> thawed;  // Not null while a snapshot holds it still.
  // It may have had background processes from then on, whose failed reads nobody has asked about.
  std::optional<Deadline> background_since;
  std::vector<ProcessRecord> processes;  // The latest.

  // One that is not on record may have begun as early as the sandbox.
  ProcessRecord& process(uint32_t id);

  bool running() const { return record.state == State::running; }

  // For a request to a sandbox that is not running.
  Error gone(Executed executed = Executed::no) const;
};

using SandboxPtr = std::shared_ptr<Sandbox>;

Deadline from_unix_millis(int64_t time);

Task<> until_thawed(SandboxPtr sandbox);

// Keeps a sandbox from being idle.
class Busy {
 public:
  explicit Busy(SandboxPtr sandbox) : sandbox_(std::move(sandbox)) { ++sandbox_->requests; }
  Busy(const Busy&) = delete;
  Busy& operator=(const Busy&) = delete;
  ~Busy() {
    --sandbox_->requests;
    sandbox_->last_active = std::max(sandbox_->last_active, Clock::now());
  }

 private:
  SandboxPtr sandbox_;
};

// The first field in which they differ, by its name in the API. Empty if there is none.
std::string_view first_difference(const Shape& left, const Shape& right);

}  // namespace dsec
