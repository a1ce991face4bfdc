// What belongs to a job as a whole: pausing it, its lease, and where its model is.
#pragma once

#include "node/pauses.h"

namespace dsec {

// These three are stored in wire form.
struct Lease {
  uint64_t ttl_ms = 0;           // Zero: there is none.
  uint64_t remove_after_ms = 0;  // From the lapse. Zero: never.
  uint64_t lapsed_at_ms = 0;
  uint64_t trainer = 0;  // The latest to have taken it. A later one has a higher number.
  DSEC_WIRE(ttl_ms, remove_after_ms, lapsed_at_ms, trainer)
};

struct ModelEndpoint {
  std::string url;  // Empty: the model is away.
  std::string api_key;
  std::string policy_version;
  std::string extra_body;
  DSEC_WIRE(url, api_key, policy_version, extra_body)
};

struct JobSettings {
  Lease lease;
  ModelEndpoint model;
  Deadline expires_at;
  DSEC_WIRE(lease, model)
};

struct JobChange {
  uint64_t sandboxes = 0;
  uint64_t changed = 0;
  std::optional<uint64_t> reclaimed_bytes;
};

class Jobs {
 public:
  Jobs(StateStore& store, Sandboxes& sandboxes, Pauses& pauses)
      : store_(store), sandboxes_(sandboxes), pauses_(pauses) {}

  // At start-up. No trainer could renew meanwhile, so each lease starts over.
  Result<> adopt();

  // They go on past a sandbox that fails, and then give its error.
  Task<Result<JobChange>> pause(const std::string& job, Cause cause, bool wait_for_memory);
  Task<Result<JobChange>> resume(const std::string& job, Cause cause);

  // Stops its sandboxes, and forgets its settings.
  Task<Result<>> remove(const std::string& job, StopReason reason);
  void on_removal(std::function<void(const std::string&)> notify) {
    on_removal_ = std::move(notify);
  }

  // A lease that had lapsed resumes what the lapse paused.
  Task<Result<>> set_lease(const std::string& job, Lease lease);
  Task<Result<>> set_model(const std::string& job, const ModelEndpoint& model);
  JobSettings settings(const std::string& job) const;
  const std::map<std::string, JobSettings>& all_settings() const { return settings_; }

  // Ends early when any job's model changes.
  Task<> wait_for_model(Duration longest);

  Task<> watch_leases();

 private:
  Task<Result<>> save(const std::string& job, const JobSettings& settings);
  Task<> enforce(std::string job);
  Task<Result<>> undo_lapse(const std::string& job);

  StateStore& store_;
  Sandboxes& sandboxes_;
  Pauses& pauses_;
  std::map<std::string, JobSettings> settings_;
  std::set<std::string> enforcing_;
  std::set<std::string> renewed_meanwhile_;  // Of those.
  std::set<std::string> paused_by_lease_;    // The jobs that may have such a sandbox.
  std::function<void(const std::string&)> on_removal_;
  Event model_changed_;
};

}  // namespace dsec
