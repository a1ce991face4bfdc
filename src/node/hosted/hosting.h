// Takes hosted rollouts, sees each through, and keeps the results until they are collected.
#pragma once

#include "node/hosted/driver.h"

namespace dsec {

struct Submitted {
  RolloutRecord record;
  bool existed = false;
};

struct Collected {
  std::vector<RolloutRecord> finished;
  uint64_t pending = 0;
};

class Hosting {
 public:
  Hosting(Driver::Parts parts, const AdmissionPolicy& admission, std::string api_key);

  // At start-up, before the loop runs.
  Result<> adopt();
  void serve_with(Driver::OpenGateway open_gateway);

  Task<Result<Submitted>> submit(const std::string& job, const std::string& key,
                                 const Submission& submission);
  Task<Result<RolloutRecord>> find(const std::string& job, const std::string& key);
  Task<Result<Collected>> collect(const std::string& job, int64_t cursor, size_t limit,
                                  Deadline deadline, const Abandoned& abandoned);

  // For a node that was lost. Those that have not started never will.
  void abandon_all();
  uint64_t pending() const { return pending_count_; }

  // Tells of a platform fault that the program has been given.
  Task<> report(RolloutPtr rollout, Error fault);

  Task<> keep_house(int64_t retention_s);

 private:
  void begin(const RolloutPtr& rollout);
  Task<> see_through(RolloutPtr rollout);

  Driver::Parts parts_;
  RolloutTable table_;
  Driver driver_;
  uint64_t most_pending_;
  uint64_t pending_count_ = 0;
  std::map<std::string, std::set<RolloutPtr>> pending_;  // By job.
  int64_t last_finished_at_us_ = 0;
  Event finished_;
};

}  // namespace dsec
