// The node's database, the thread that uses it, and its table of sandboxes.
//
// A commit survives the death of the server. It is not synced, so the machine's death may lose
// the last few; that ends every sandbox too.
#pragma once

#include <atomic>

#include "async/workers.h"
#include "base/scope_exit.h"
#include "node/database.h"
#include "node/sandbox.h"

namespace dsec {

struct ListFilter {
  std::optional<std::string> job;
  std::optional<std::string> key;
  std::optional<State> state;
  bool live = false;
  std::vector<std::string> labels;
  int64_t after_serial = 0;
  size_t limit = 100;
  std::string project;  // With those below it.
};

// The plain methods block. While the loop runs, call them only from a job given to run() or
// run_short().
class StateStore {
 public:
  static Result<std::unique_ptr<StateStore>> open(const std::string& directory);

  template <class Job>
  Task<std::invoke_result_t<Job&>> run(Job& job) {
    ++queued_;
    const ScopeExit done([this] { --queued_; });
    co_return co_await writer_.run(job);
  }

  // For a job that touches a row or two, and writes about `bytes`. It only copies into the page
  // cache, in less time than two thread switches take, so it runs on the loop if the store is idle.
  template <class Job>
  Task<std::invoke_result_t<Job&>> run_short(Job& job, size_t bytes = 0) {
    if (queued_ > 0 || bytes > 64 * kKiB) {
      co_return co_await run(job);
    }
    co_return job();
  }

  // Gives the serial.
  Result<int64_t> insert(const Record& record);
  Result<> mark_stopped(int64_t serial, StopReason reason, int64_t now_ms);
  Result<std::optional<Record>> find_by_id(std::string_view id);
  Result<std::optional<Record>> find_by_key(std::string_view job, std::string_view key);
  // Takes it from one that has stopped.
  Result<> free_key(std::string_view job, std::string_view key);
  Result<std::vector<Record>> list(const ListFilter& filter);
  Result<> update(const Record& record);

  // Gives the epoch, which is a new one unless `claim` took the last.
  Result<uint64_t> take_epoch(int64_t serial, std::string_view claim, int64_t trainer);

  Result<> put_checkpoint(int64_t serial, const Checkpoint& checkpoint);
  Result<> drop_checkpoint(int64_t serial, std::string_view name);
  Result<std::vector<Checkpoint>> checkpoints(int64_t serial);

  Database& database() { return *database_; }
  int directory() const { return directory_.get(); }

 private:
  Result<> select(const std::string& condition, std::initializer_list<SqlValue> values,
                  const std::function<bool(Record)>& visit);
  Task<> shorten_log();

  Fd directory_;
  std::unique_ptr<Database> database_;
  std::unique_ptr<Database> checkpoint_database_;
  std::atomic<bool> checkpointing_ = false;
  unsigned queued_ = 0;
  Workers checkpointer_{"dsec-checkpoint", 1};
  Workers writer_{"dsec-state", 1};
};

}  // namespace dsec
