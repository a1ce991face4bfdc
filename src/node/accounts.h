// Charges sandboxes to their projects' quotas, and records what each job has used.
#pragma once

#include <set>

#include "auth/quotas.h"
#include "node/state_store.h"

namespace dsec {

// Stored in wire form, but for the last.
struct Use {
  uint64_t creates = 0;
  uint64_t sandbox_ms = 0;
  uint64_t cpu_limit_core_ms = 0;
  uint64_t memory_limit_mb_ms = 0;
  uint64_t commands = 0;
  uint64_t fncalls = 0;
  uint64_t cpu_us = 0;
  uint64_t live_sandboxes = 0;
  DSEC_WIRE(creates, sandbox_ms, cpu_limit_core_ms, memory_limit_mb_ms, commands, fncalls, cpu_us)

  Use& operator+=(const Use& more);
};

constexpr int64_t kDaysOfUse = 400;

class Accounts {
 public:
  Accounts(StateStore& store, auth::Quotas& quotas) : store_(store), quotas_(quotas) {}

  // Quota for several sandboxes of one job, taken at once or not at all. charge() then draws on it,
  // and what is left goes back when this is dropped.
  using Credit = std::shared_ptr<void>;
  Task<Result<Credit>> prepay(std::vector<Record> records);

  // Success must be followed by refund(), or by start() and then end().
  Task<Result<>> charge(const Record& record);
  void refund(const Record& record);
  void start(const Record& record);
  void end(const Record& record);
  // In place of the first and the third, for one that an earlier server started.
  void adopt(const Record& record);

  void add(const std::string& job, const Use& use) { account_of(job).unsaved += use; }

  // By job, for the project and those below it. Today is the last of the days.
  Task<Result<std::map<std::string, Use>>> read(const std::string& project, int64_t days);

  Task<Result<>> save();
  Task<> keep_house();

 private:
  struct Account {
    auth::Amounts live;
    Deadline counted_to = Clock::now();
    Use unsaved;
  };

  // Brought up to now.
  Account& account_of(const std::string& job);

  StateStore& store_;
  auth::Quotas& quotas_;
  std::map<std::string, Account> accounts_;
  std::multiset<std::string> prepaid_;
};

}  // namespace dsec
