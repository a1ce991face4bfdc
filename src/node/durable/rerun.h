// Runs a moved rollout's steps again in its new sandbox, which has no log yet, and compares.
#pragma once

#include "node/durable/parts.h"
#include "node/durable/segment.h"

namespace dsec {

// Empty if they agree.
std::string difference_between(const protocol::Finished& logged, const protocol::Finished& again);

class Rerun {
 public:
  // The sandbox has the files of `point`. Its log and contents are drafts.
  Rerun(DurableParts parts, SandboxPtr sandbox, const RestorePoint& point)
      : parts_(parts), sandbox_(std::move(sandbox)), point_(point) {}

  // Adds to `recovery`. If the files cannot be rebuilt, the error is sandbox_lost.
  Task<Result<>> run(Recovery& recovery, Workers& readers);

 private:
  // These give what differs, if anything.
  Task<Result<std::string>> again(const trajectory::Entry& entry, Workers& readers);
  Task<Result<std::string>> command(const trajectory::Entry& entry);
  Task<Result<std::string>> start(const trajectory::Entry& entry);
  Task<Result<std::string>> await_exit(const trajectory::Entry& entry);
  Task<Result<std::string>> upload(const trajectory::Entry& entry, Workers& readers);
  Task<Result<std::string>> tell_agent(std::string frame);

  void note_losses(const trajectory::Entry& entry, Recovery& recovery);
  void report_losses(Recovery& recovery) const;

  DurableParts parts_;
  SandboxPtr sandbox_;
  const RestorePoint& point_;
  std::map<uint32_t, std::string> earlier_processes_;  // Their commands, by id.
  std::set<std::string> earlier_shells_;
  std::set<std::string> other_losses_;
  std::map<uint32_t, uint64_t> started_at_ms_;
};

}  // namespace dsec
