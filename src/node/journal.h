// The logs of a node's sandboxes. Each is a file, and the database has an index of its steps.
#pragma once

#include "node/state_store.h"
#include "trajectory/reading.h"

namespace dsec {

struct HistoryPolicy {
  int64_t retention_s = 7 * 86400;  // For stopped sandboxes, with their keys and logs.
  uint64_t max_bytes = 16 * kGiB;
  uint64_t max_sandbox_bytes = kGiB;
  uint64_t max_file_bytes = 64 * kMiB;  // Of an upload whose content is kept.
};

// As much of a log as had been written at some moment.
struct Extent {
  int64_t serial = 0;
  uint64_t length = 0;
};

// What a fork's log starts with.
struct Heritage {
  Extent log;
  uint64_t index = 0;  // Of the fork's or checkpoint's own entry, which was open then.
  std::string result;
};

// The methods block. Unless one says otherwise, call it only from a job of the state store.
class Journal {
 public:
  static Result<std::unique_ptr<Journal>> open(StateStore& store, HistoryPolicy policy,
                                               std::string api_key);
  Journal(StateStore& store, HistoryPolicy policy, std::string api_key)
      : store_(store), policy_(policy), api_key_(std::move(api_key)) {}

  // At start-up, for a live sandbox. Drops a torn record; other damage goes to its history. Gives
  // when the last of its open entries times out.
  Result<int64_t> recover(Sandbox& sandbox);

  // Stores new sandboxes and begins their logs: all, or none. Forks must have been drafted.
  Result<> enrol(const std::vector<SandboxPtr>& sandboxes, const Heritage* heritage = nullptr);

  // Stores one that comes from another node, live or stopped. Its log and its contents are drafts,
  // and `add_rows` is given its serial. It takes the key from any that had it here.
  Result<> enrol_moved(Sandbox& sandbox, const std::function<Result<>(int64_t)>& add_rows);

  // Gives the entry's index.
  Result<uint64_t> begin(Sandbox& sandbox, const trajectory::Intent& intent);
  // Does nothing to an entry that has a conclusion.
  Result<> conclude(Sandbox& sandbox, uint64_t index, const trajectory::Conclusion& conclusion,
                    uint64_t content_bytes = 0);
  // Concludes every open entry but one as interrupted.
  Result<> interrupt_others(Sandbox& sandbox, uint64_t index);

  // A change of state. It must happen even if the log cannot say so, so a failure is a warning.
  void note(Sandbox& sandbox, trajectory::Kind kind, std::string_view reason);
  Result<> stop(Sandbox& sandbox, StopReason reason, int64_t now_ms = unix_millis());

  // The offset of a step's latest intent.
  Result<std::optional<uint64_t>> locate(int64_t serial, std::string_view step);
  Result<Extent> extent(const Sandbox& sandbox);

  // Forgets a few sandboxes that stopped too long ago or take too much room. Gives how many.
  Result<size_t> forget_some(int64_t now_ms = unix_millis());

  // Any thread may call the rest.
  Result<trajectory::RecordReader> read(Extent extent) const;
  Result<> sync(int64_t serial) const;
  // Copies a log and its contents for a fork that has no serial yet.
  Result<> draft(const Heritage& heritage, Sandbox& fork) const;
  // Fails if drafts of that size in all would leave less than the reserve.
  Result<> check_room(uint64_t draft_bytes, uint64_t reserve_bytes) const;
  void discard_draft(const Sandbox& fork) const;

  int directory() const { return store_.directory(); }
  static std::string log_path(int64_t serial) { return cat("logs/", serial); }
  static std::string contents_path(int64_t serial) { return cat("contents/", serial); }
  static std::string draft_path(const Sandbox& sandbox) { return "drafts/" + sandbox.record.id; }
  static std::string draft_contents_path(const Sandbox& sandbox) {
    return draft_path(sandbox) + ".contents";
  }
  static std::string content_path(int64_t serial, uint64_t index);
  const HistoryPolicy& policy() const { return policy_; }
  const std::string& api_key() const { return api_key_; }

 private:
  static Failure unwritable(const Error& error);
  Result<> append(Sandbox& sandbox, const trajectory::Batch& batch);
  Result<> write(const std::string& path, int flags, const trajectory::Batch& batch,
                 trajectory::Tail& tail);
  Result<> enrol_one(Sandbox& sandbox, const Heritage* heritage);
  Result<> keep_draft(const Sandbox& sandbox);
  Result<> note_creation(Sandbox& sandbox, int flags);
  Result<> index_step(int64_t serial, std::string_view step, uint64_t offset);
  Result<> seal(Sandbox& sandbox);
  void restore_ballast();

  StateStore& store_;
  HistoryPolicy policy_;
  std::string api_key_;
  uint64_t stored_bytes_ = 0;  // By stopped sandboxes.
  Deadline warn_again_at_;
  // Disk that is set aside, and given up piece by piece once sandboxes have filled the rest.
  Fd ballast_;
  uint64_t ballast_bytes_ = 0;
};

Error interrupted(std::string_view step);

}  // namespace dsec
