// A sandbox: what was asked for, what is stored, and what a live one adds.
#pragma once

#include <set>

#include "async/event.h"
#include "audit/rules.h"
#include "backend/backend.h"
#include "network/wishes.h"
#include "trajectory/records.h"
#include "trajectory/secrets.h"

namespace dsec {

// These are stored by number, so new values go at the end.
enum class State : uint8_t { starting, running, stopped, lost, paused };
enum class StopReason : uint8_t {
  none,
  deleted,
  idle_ttl,
  disk_limit,
  shutdown,
  crashed,
  node_lost,
  paused_ttl,
  lease_expired,
  guest_halted,
  guest_unresponsive,
  evicted,
  moved,
  lifetime,
};
constexpr StopReason kLastStopReason = StopReason::lifetime;
// Who paused or resumed. A pause by one overrides that by a later one in this list.
enum class Cause : uint8_t { caller, lease, model, work, pressure };

std::string_view name_of(State state);
std::string_view name_of(StopReason reason);
std::string_view name_of(Cause cause);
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
  BackendKind kind = BackendKind::container;
  bool dax = false;
  Firmware firmware = Firmware::automatic;
  bool no_agent = false;
  audit::Rules audit_rules;
  DSEC_WIRE(image, env, workdir, user, memory_limit_mb, memory_request_mb, cpu_millis,
            disk_limit_mb, pids_limit, layers, kind, dax, firmware, no_agent, audit_rules)
};

Limits limits_of(const Shape& shape);

// What the caller is told of a durable rollout's last move. Both are stored in wire form.
struct Difference {
  uint64_t index = 0;
  std::string step;
  std::string what;
  DSEC_WIRE(index, step, what)
};

struct Recovery {
  uint64_t moves = 0;
  std::string from_id;
  std::string from_node;
  uint64_t checkpoint_index = 0;
  uint64_t steps_rerun = 0;
  std::vector<Difference> differences;
  std::vector<std::string> not_restored;
  uint32_t next_process_id = 0;
  DSEC_WIRE(moves, from_id, from_node, checkpoint_index, steps_rerun, differences, not_restored,
            next_process_id)
};

// How long it may run, busy or not. Stored in wire form.
struct Lifetime {
  uint64_t length_ms = 0;  // Zero: for ever.
  bool pauses = false;     // At the end, in place of a stop.
  uint64_t ends_at_ms = 0;
  DSEC_WIRE(length_ms, pauses, ends_at_ms)

  void start(int64_t unix_ms) { ends_at_ms = length_ms == 0 ? 0 : unix_ms + length_ms; }
  bool is_over(int64_t unix_ms) const {
    return ends_at_ms != 0 && std::cmp_greater_equal(unix_ms, ends_at_ms);
  }
};

// What never changes after the create, but for the stack, the network's rules and the times. Stored
// in wire form.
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
  uint64_t paused_ttl_ms = 0;
  std::vector<std::string> pinned;  // The image, then its layers, as NAME@DIGEST.
  std::string forked_from;
  bool emulated = false;
  bool lacks_agent = false;
  network::Wishes network;
  std::vector<std::string> node_labels;
  bool durable = false;
  Recovery recovery;
  Lifetime lifetime;
  DSEC_WIRE(shape, backend, image_digest, layer_digests, labels, warnings, qos, idle_ttl_ms,
            created_at_ms, stack, paused_ttl_ms, pinned, forked_from, emulated, lacks_agent,
            network, node_labels, durable, recovery, lifetime)
};

// A log's first entry.
struct Creation {
  Description description;
  std::string job;
  DSEC_WIRE(description, job)
};

struct Record {
  int64_t serial = 0;  // In order of creation, on this node.
  std::string id;
  std::string job;  // With its project: see auth/names.h.
  std::string key;
  State state = State::starting;
  StopReason stop_reason = StopReason::none;
  std::string handle;
  Description description;
  uint64_t epoch = 0;
  int64_t paused_at_ms = 0;
  Cause paused_by = Cause::caller;
  std::optional<uint64_t> reclaimed_bytes;  // By the pause that it is in. Not stored.

  bool is_live() const { return state == State::running || state == State::paused; }
  // It was ended by the platform, and not by its caller or by what it did.
  bool was_cut_off() const { return state == State::lost || stop_reason == StopReason::shutdown; }
};

// A sandbox's log, as its writer knows it. Touched only by jobs of the state store.
struct History {
  trajectory::Tail tail;    // Empty if the sandbox had stopped when it was looked up.
  std::set<uint64_t> open;  // The entries that have no conclusion.
  // The commands with a step that the last server left open, until their results are asked for.
  std::vector<trajectory::Intent> unanswered;
  uint64_t content_bytes = 0;
  uint64_t shared_bytes =
      0;  // Of those, what is charged to the relatives that have the same files.
  uint64_t charged_bytes = 0;  // To the bound on stopped sandboxes' logs.
  std::optional<Error> damage;
  bool sealed = false;
};

// Kept by the disk guard.
struct DiskUse {
  uint64_t bytes = 0;
  uint64_t node_growth = 0;  // The node's total, when `bytes` was measured.
  uint64_t cpu_us = 0;
  uint64_t killed_at_bytes = 0;
  bool blocked = false;
  Deadline last_over = Deadline::min();
  Deadline measured_at;  // When that began.
};

// A background process, as the server knows it.
struct ProcessRecord {
  uint32_t id = 0;
  Deadline began;
  std::optional<Result<>> verdict;
  bool end_logged = false;
};

struct Shipping;
struct Stack;

// Stored in wire form.
struct Checkpoint {
  std::string name;
  uint64_t index = 0;  // Of its entry.
  uint64_t size_bytes = 0;
  uint64_t log_bytes = 0;
  std::string stack_id;
  std::shared_ptr<Stack> stack;
  DSEC_WIRE(name, index, size_bytes, log_bytes, stack_id)
};

// The taking of a paused sandbox's memory.
struct Reclaim {
  std::atomic<bool> claimed = false;  // By its worker, or by a resume that came first.
  std::atomic<bool> cancelled = false;
  Event ended;
};

// Kept by the parts in load/.
struct Rest {
  Deadline looked_at;  // For memory to take, while it was idle.
  Deadline next_look;
  unsigned tries = 0;
  uint64_t cpu_us = 0;
  std::atomic<bool> cancelled = false;  // Someone is waiting for that to end.
  bool is_paged_out = false;            // Since its last command.
  bool is_exposed = false;
  uint64_t oom_kills = 0;  // Those that are accounted for.
};

struct Sandbox {
  Record record;
  std::shared_ptr<Instance> instance;  // Null once it has stopped.
  unsigned requests = 0;               // In flight.
  Deadline last_active = Clock::now();
  History history;
  DiskUse disk;
  bool being_measured = false;
  std::shared_ptr<Stack> stack;  // Null once it has stopped.
  std::vector<Checkpoint> checkpoints;
  std::shared_ptr<Event> changing;  // See Change.
  std::shared_ptr<Reclaim> reclaim;
  Deadline still_since = kNever;  // Its work is frozen.
  Duration still_before{};
  bool clock_held = false;  // Its agent's clock may be standing.
  Rest rest;
  unsigned commands = 0;   // Running.
  unsigned transfers = 0;  // In flight.
  bool replaying = false;  // Its last step was answered from the log.
  std::string secret;      // A key, besides the server's, to keep out of its log.
  // It may have had background processes from then on, whose failed reads nobody has asked about.
  std::optional<Deadline> background_since;
  std::vector<ProcessRecord> processes;  // The latest.
  std::string verifies;  // For a verifier, which has no row and no log: the agent's sandbox.
  std::shared_ptr<Sandbox> joined;     // The same, if it shares that one's network.
  std::shared_ptr<Shipping> shipping;  // Of a durable one, from its first step on this server.

  // One that is not on record may have begun as early as the sandbox.
  ProcessRecord& process(uint32_t id);

  bool live() const { return record.is_live(); }
  bool paused() const { return record.state == State::paused; }
  Machine* machine() const { return instance ? instance->machine() : nullptr; }

  // For how long its work has been frozen, in all.
  Duration stood_still() const {
    return still_before + (still_since == kNever ? Duration::zero() : Clock::now() - still_since);
  }

  void start_moving() {
    still_before = stood_still();
    still_since = kNever;
  }

  // For a request to a sandbox that is not live.
  Error gone(Executed executed = Executed::no) const;
};

using SandboxPtr = std::shared_ptr<Sandbox>;

// Of an error from Sandbox::gone().
StopReason stop_reason_in(const Error& error);

Deadline from_unix_millis(int64_t time);

Task<> until_settled(SandboxPtr sandbox);

// A pause, a resume, a packing of files or a rollback. A sandbox has one at a time, and new work
// waits for it. Make it straight after until_settled().
class Change {
 public:
  explicit Change(SandboxPtr sandbox) : sandbox_(std::move(sandbox)) {
    sandbox_->changing = std::make_shared<Event>();
  }
  Change(const Change&) = delete;
  Change& operator=(const Change&) = delete;
  ~Change() { std::exchange(sandbox_->changing, nullptr)->set(); }

 private:
  SandboxPtr sandbox_;
};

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

// key_conflict, unless a create with that description may have the sandbox that its key names.
Result<> check_same_sandbox(const Record& existing, const Description& wanted);

}  // namespace dsec
