// Hosted rollouts in the state database. Call these from a job of the state store.
#pragma once

#include "node/database.h"
#include "node/hosted/rollout.h"

namespace dsec {

class RolloutTable {
 public:
  explicit RolloutTable(Database& database) : database_(database) {}

  // Fills in the serial.
  Result<> insert(RolloutRecord& record, std::string_view submission);
  // Drops the submission of one that has finished.
  Result<> update(const RolloutRecord& record);

  Result<std::optional<RolloutRecord>> find(std::string_view job, std::string_view key);
  Result<Submission> submission(int64_t serial);
  Result<std::vector<RolloutRecord>> unfinished();
  // In the order they finished. There are fewer than `limit` if they are large.
  Result<std::vector<RolloutRecord>> finished(std::string_view job, int64_t after_us, size_t limit);
  Result<int64_t> last_finished_at_us();

  // Forgets a few, and gives how many.
  Result<size_t> forget_finished_before(int64_t unix_us);

 private:
  Result<std::vector<RolloutRecord>> select(const std::string& condition,
                                            std::initializer_list<SqlValue> values,
                                            size_t most_bytes = SIZE_MAX);

  Database& database_;
};

}  // namespace dsec
