#include "node/hosted/rollout_table.h"

#include "node/key_index.h"

namespace dsec {
namespace {

Failure damaged() { return fail(Code::internal, "the state database holds a damaged rollout"); }

}  // namespace

Result<> RolloutTable::insert(RolloutRecord& record, std::string_view submission) {
  return database_.transact([&]() -> Result<> {
    DSEC_CHECK(database_.run(
        "INSERT INTO hosted (job, key, fingerprint, status, key_hash) VALUES (?, ?, ?, x'', ?)",
        {record.job, record.key, record.fingerprint, sql(key_hash(record.job, record.key))}));
    record.serial = database_.last_row_id();
    return database_.run("INSERT INTO submissions VALUES (?, ?)",
                         {record.serial, Blob{submission}});
  });
}

Result<> RolloutTable::update(const RolloutRecord& record) {
  const std::string status = wire::encode_fields(record.status);
  return database_.transact([&]() -> Result<> {
    DSEC_CHECK(
        database_.run("UPDATE hosted SET finished_at_us = nullif(?, 0), status = ? "
                      "WHERE serial = ? AND finished_at_us IS NULL",
                      {record.finished_at_us, Blob{status}, record.serial}));
    return record.finished_at_us == 0
               ? ok()
               : database_.run("DELETE FROM submissions WHERE hosted = ?", {record.serial});
  });
}

Result<std::vector<RolloutRecord>> RolloutTable::select(const std::string& condition,
                                                        std::initializer_list<SqlValue> values,
                                                        size_t most_bytes) {
  std::vector<RolloutRecord> records;
  bool whole = true;
  size_t bytes = 0;
  DSEC_CHECK(database_.run(
      "SELECT serial, job, key, fingerprint, finished_at_us, status FROM hosted WHERE " + condition,
      values, [&](const Row& row) {
        records.push_back({row.number(0), std::string(row.bytes(1)), std::string(row.bytes(2)),
                           std::string(row.bytes(3)), row.number(4)});
        RolloutStatus& status = records.back().status;
        whole = wire::decode_fields(row.bytes(5), status) &&
                status.program.outcome <= protocol::Outcome::out_of_memory;
        bytes += row.bytes(5).size();
        return whole && bytes < most_bytes;
      }));
  return whole ? Result<std::vector<RolloutRecord>>(std::move(records)) : damaged();
}

Result<std::optional<RolloutRecord>> RolloutTable::find(std::string_view job,
                                                        std::string_view key) {
  DSEC_TRY(records, select("job = ? AND key = ?", {job, key}));
  return records.empty() ? std::nullopt : std::optional(std::move(records.front()));
}

Result<Submission> RolloutTable::submission(int64_t serial) {
  Submission submission;
  bool whole = false;
  DSEC_CHECK(database_.run("SELECT submission FROM submissions WHERE hosted = ?", {serial},
                           [&](const Row& row) {
                             whole = wire::decode_fields(row.bytes(0), submission);
                             return false;
                           }));
  return whole ? Result<Submission>(std::move(submission)) : damaged();
}

Result<std::vector<RolloutRecord>> RolloutTable::unfinished() {
  return select("finished_at_us IS NULL ORDER BY serial", {});
}

Result<std::vector<RolloutRecord>> RolloutTable::finished(std::string_view job, int64_t after_us,
                                                          size_t limit) {
  return select("job = ? AND finished_at_us > ? ORDER BY finished_at_us LIMIT ?",
                {job, after_us, sql(limit)}, 16 * kMiB);
}

Result<int64_t> RolloutTable::last_finished_at_us() {
  int64_t last = 0;
  DSEC_CHECK(database_.run("SELECT max(finished_at_us) FROM hosted", {}, [&](const Row& row) {
    last = row.number(0);
    return false;
  }));
  return last;
}

Result<size_t> RolloutTable::forget_finished_before(int64_t unix_us) {
  DSEC_CHECK(
      database_.run("DELETE FROM hosted WHERE serial IN (SELECT serial FROM hosted WHERE "
                    "finished_at_us < ? LIMIT 64)",
                    {unix_us}));
  return static_cast<size_t>(database_.rows_changed());
}

}  // namespace dsec
