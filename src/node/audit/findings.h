// What the audit has found in each sandbox: stored, merged, bounded, and tied to steps.
#pragma once

#include <deque>
#include <unordered_map>

#include "audit/finding.h"
#include "node/trajectories.h"

namespace dsec {

// An entry of a log that can make something happen in the sandbox.
struct Act {
  uint64_t index = 0;
  std::string step;
  int64_t began_us = 0;
  int64_t ended_us = INT64_MAX;
  bool shares_network = false;  // It is a verify whose traffic cannot be told from the sandbox's.
};

bool is_act(trajectory::Kind kind);

// The latest that was running then, or else the latest that had begun. Null if none had.
const Act* act_at(const std::deque<Act>& acts, int64_t unix_us);

int64_t unix_micros();

struct Finding {
  audit::FindingKind kind{};
  std::string detail;
  std::string step;  // Empty if the entry has none.
  uint64_t index = 0;
  int64_t at_ms = 0;  // The first time.
  uint64_t count = 0;
};

class Findings {
 public:
  static constexpr int64_t kMostOfAKind = 100;  // For each sandbox. One more counts the rest.
  static constexpr size_t kLongestDetail = 600;

  Findings(StateStore& store, Trajectories& trajectories, std::string api_key)
      : store_(store), trajectories_(trajectories), api_key_(std::move(api_key)) {}

  // Ties it to the step that was running then. Repeats within a step are counted, not listed. The
  // sandbox may have stopped.
  void report(const SandboxPtr& sandbox, audit::FindingKind kind, std::string detail,
              int64_t at_unix_ms, uint64_t count = 1);
  void report(const SandboxPtr& sandbox, audit::Sighting sighting);

  // For a source that reports late: it is awaited before a sandbox's findings are read, and before
  // its set-up ends. It must have a deadline of its own.
  using Flush = std::function<Task<>(SandboxPtr)>;
  void before_reading(Flush flush) { sources_.push_back(std::move(flush)); }

  // Returns when all that the sources have seen is stored.
  Task<Result<>> settle(SandboxPtr sandbox);
  // The same for what has been reported.
  Task<Result<>> until_stored(SandboxPtr sandbox);
  // In the order of the log.
  Task<Result<std::vector<Finding>>> read(SandboxPtr sandbox);

  void note_began(const Sandbox& sandbox, uint64_t index, const std::string& step,
                  bool shares_network);
  void note_ended(const Sandbox& sandbox, uint64_t index);
  // Frees the memory that a stopped sandbox's steps take.
  void forget_steps(const Sandbox& sandbox) { recent_.erase(sandbox.record.serial); }

 private:
  struct Queue {
    std::vector<audit::Sighting> sightings;
    Event emptied;
    Result<> result;
  };

  Task<> drain(SandboxPtr sandbox, std::shared_ptr<Queue> queue);
  Task<std::vector<Act>> place(SandboxPtr sandbox, const std::vector<audit::Sighting>& sightings);
  Result<> add(int64_t serial, const audit::Sighting& sighting, const Act& act);

  StateStore& store_;
  Trajectories& trajectories_;
  std::string api_key_;
  std::vector<Flush> sources_;
  std::unordered_map<int64_t, std::deque<Act>> recent_;
  std::unordered_map<int64_t, std::shared_ptr<Queue>> queues_;
};

}  // namespace dsec
