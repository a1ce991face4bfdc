// What the audit remembers of one sandbox between two looks at it.
#pragma once

#include "audit/baseline.h"
#include "backend/traces.h"
#include "node/audit/canaries.h"

namespace dsec {

// What the next server needs to go on. Stored in wire form.
struct Tally {
  uint64_t version = 1;
  std::string handle;  // Of the instance that it is about.
  Traces traces;
  std::string watcher;
  std::vector<Armed> armed;
  std::vector<std::string> watched;  // The canaries, as given, that are among those.
  DSEC_WIRE(version, handle, traces, watcher, armed, watched)
};

// Lets looks that nobody asked for take a twentieth of a CPU, after a first half second.
class LookAllowance {
 public:
  void spend(Duration cpu, Deadline now) { level_at_ = std::max(level_at_, now) + kShare * cpu; }
  Deadline next_look() const { return level_at_ - kShare * 500ms; }

 private:
  static constexpr int kShare = 20;

  Deadline level_at_;
};

// When a look was asked for, and what came before it.
struct Span {
  int64_t last_look_us = 0;
  int64_t first_step_us = 0;  // Zero: no step has begun since.
  int64_t end_us = 0;
  Duration active{};
  bool shares_network = false;  // With a verifier, whose traffic is counted with its own.
  bool is_of_guest = false;     // Whose clock is behind by however long it took to set.
};

// When something happened that a look has found. A file's time lags behind the clock, and a file
// that was moved into place may be old.
int64_t moment_in(const Span& span, int64_t file_us, int64_t now_us);

struct Watch {
  // Null until it has been read from the database.
  std::shared_ptr<const audit::Baseline> baseline;
  int64_t begun_entry = -1;
  Tally tally;
  bool has_rows = false;
  std::shared_ptr<const std::vector<uint64_t>> judged;

  bool dirty = false;     // A step has run since the last look began.
  bool was_busy = false;  // Processes ran at that look, or it failed.
  Span span;
  size_t joined_verifiers = 0;
  Deadline step_began;
  Deadline disk_seen_over = Deadline::min();
  std::string look_gap;
  std::string canary_gap;

  std::shared_ptr<Event> looking;
  bool is_slow = false;
  bool is_due = false;  // A task will look when the allowance lets it.
  LookAllowance allowance;
  std::shared_ptr<Event> closed;  // Null until its sandbox stops.
  bool is_void = false;           // Its instance is going, so what a look finds means nothing.

  bool needs_look() const { return dirty || was_busy; }
};

using WatchPtr = std::shared_ptr<Watch>;

}  // namespace dsec
