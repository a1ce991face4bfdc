#include "node/state_store.h"

#include <algorithm>

#include "auth/names.h"
#include "base/log.h"
#include "node/key_index.h"
#include "os/file.h"

namespace dsec {
namespace {

constexpr int64_t kFormat = 3;
constexpr int kLongestLog = 8192;  // Pages.

constexpr const char* kSettings = R"(
  PRAGMA journal_mode = WAL;
  PRAGMA synchronous = NORMAL;
  PRAGMA journal_size_limit = 67108864;
)";

constexpr const char* kSchema = R"(
  BEGIN;
  CREATE TABLE sandboxes (
    serial INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    job TEXT NOT NULL,
    key TEXT,
    state INTEGER NOT NULL,
    stop_reason INTEGER NOT NULL DEFAULT 0,
    stopped_at_ms INTEGER,
    paused_at_ms INTEGER NOT NULL DEFAULT 0,
    paused_by INTEGER NOT NULL DEFAULT 0,
    epoch INTEGER NOT NULL DEFAULT 0,
    claim TEXT,
    trainer INTEGER NOT NULL DEFAULT 0,
    log_bytes INTEGER NOT NULL DEFAULT 0,
    stored_bytes INTEGER NOT NULL DEFAULT 0,
    handle TEXT NOT NULL,
    description BLOB NOT NULL,
    key_hash INTEGER,
    UNIQUE (job, key)
  );
  CREATE INDEX sandboxes_by_key_hash ON sandboxes (key_hash) WHERE key_hash IS NOT NULL;
  CREATE INDEX sandboxes_by_state ON sandboxes (state);
  CREATE INDEX sandboxes_by_stop ON sandboxes (stopped_at_ms) WHERE stopped_at_ms IS NOT NULL;
  CREATE TABLE steps (
    sandbox INTEGER NOT NULL,
    step TEXT NOT NULL,
    offset INTEGER NOT NULL,
    PRIMARY KEY (sandbox, step)
  ) WITHOUT ROWID;
  CREATE TABLE checkpoints (
    sandbox INTEGER NOT NULL,
    name TEXT NOT NULL,
    checkpoint BLOB NOT NULL,
    UNIQUE (sandbox, name)
  );
  CREATE TABLE findings (
    sandbox INTEGER NOT NULL,
    kind INTEGER NOT NULL,
    entry INTEGER NOT NULL,
    detail TEXT NOT NULL,
    step TEXT NOT NULL,
    at_ms INTEGER NOT NULL,
    count INTEGER NOT NULL,
    PRIMARY KEY (sandbox, kind, entry, detail)
  ) WITHOUT ROWID;
  CREATE TABLE audits (
    sandbox INTEGER PRIMARY KEY,
    begun_entry INTEGER NOT NULL,
    begun_at_us INTEGER NOT NULL,
    baseline BLOB
  );
  CREATE TABLE tallies (sandbox INTEGER PRIMARY KEY, tally BLOB NOT NULL);
  CREATE TABLE jobs (name TEXT PRIMARY KEY, settings BLOB NOT NULL);
  CREATE TABLE hosted (
    serial INTEGER PRIMARY KEY AUTOINCREMENT,
    job TEXT NOT NULL,
    key TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    finished_at_us INTEGER,
    status BLOB NOT NULL,
    key_hash INTEGER NOT NULL,
    UNIQUE (job, key)
  );
  CREATE INDEX hosted_by_key_hash ON hosted (key_hash);
  CREATE INDEX hosted_by_job ON hosted (job, finished_at_us);
  CREATE INDEX hosted_by_end ON hosted (finished_at_us);
  CREATE TABLE submissions (hosted INTEGER PRIMARY KEY, submission BLOB NOT NULL);
  CREATE TABLE uses (
    job TEXT NOT NULL,
    day INTEGER NOT NULL,
    use BLOB NOT NULL,
    PRIMARY KEY (day, job)
  ) WITHOUT ROWID;
  PRAGMA user_version = 3;
  COMMIT;
)";

SqlValue text_or_null(const std::optional<std::string>& text) {
  return text ? SqlValue(std::string_view(*text)) : SqlValue(nullptr);
}

Result<> prepare_schema(Database& database) {
  int64_t format = 0;
  DSEC_CHECK(database.run("PRAGMA user_version", {}, [&](const Row& row) {
    format = row.number(0);
    return false;
  }));
  if (format > kFormat) {
    return fail(Code::unsupported, "it has format ", format, ", and this dsec reads up to ",
                kFormat, "; upgrade dsec");
  }
  if (format == 1 || format == 2) {
    return fail(Code::unsupported,
                "it is from a build before the first release; run \"dsec down\" ",
                "with that build, and remove this folder");
  }
  DSEC_CHECK(database.run_script(kSettings));
  return format == 0 ? database.run_script(kSchema) : ok();
}

}  // namespace

Result<std::unique_ptr<StateStore>> StateStore::open(const std::string& directory) {
  const std::string path = directory + "/state.db";
  DSEC_CHECK(make_directories(AT_FDCWD, directory, 0700));
  DSEC_TRY(folder, open_directory(AT_FDCWD, directory));
  DSEC_TRY(database, Database::open(path));
  if (const auto prepared = prepare_schema(*database); !prepared) {
    return fail_within(prepared.error(), path);
  }
  DSEC_TRY(second, Database::open(path));
  DSEC_CHECK(second->run_script(kSettings));

  // Twice what the log usually reaches, so that thousands of commits fit after sandboxes have
  // filled the disk. If it is full already, the server can still do some good.
  if (const auto log = open_at(folder.get(), "state.db-wal", O_WRONLY)) {
    fallocate(log->get(), FALLOC_FL_KEEP_SIZE, 0, 64 * kMiB);
  }

  auto store = std::make_unique<StateStore>();
  store->directory_ = std::move(folder);
  store->database_ = std::move(database);
  store->checkpoint_database_ = std::move(second);
  store->database_->on_commit([self = store.get()](int pages) {
    if (pages >= kLongestLog && !self->checkpointing_.exchange(true)) {
      post([self] { spawn(self->shorten_log()); });
    }
  });
  return store;
}

// A checkpoint syncs, so the bulk goes through another connection while commits carry on. They
// wait only for the last stretch, and for the write that starts the log over, which syncs too.
Task<> StateStore::shorten_log() {
  const auto bulk = [this] { return checkpoint_database_->checkpoint(); };
  const auto rest = [this] {
    return database_->checkpoint().and_then(
        [this] { return database_->run_script(cat("PRAGMA user_version = ", kFormat).c_str()); });
  };
  co_await checkpointer_.run(bulk);
  if (const auto done = co_await run(rest); !done) {
    log_warning(done.error().message);
    co_await sleep_for(1s);
  }
  checkpointing_ = false;
}

Result<int64_t> StateStore::insert(const Record& record) {
  const std::string description = wire::encode_fields(record.description);
  const uint64_t hash =
      key_hash(record.job, record.key, record.description.network.private_network);
  DSEC_CHECK(
      database_->run("INSERT INTO sandboxes (id, job, key, state, handle, description, key_hash) "
                     "VALUES (?, ?, nullif(?, ''), ?, ?, ?, nullif(?, 0))",
                     {record.id, record.job, record.key, sql(State::running), record.handle,
                      Blob{description}, sql(hash)}));
  return database_->last_row_id();
}

Result<> StateStore::mark_stopped(int64_t serial, StopReason reason, int64_t now_ms) {
  DSEC_CHECK(database_->run(
      "UPDATE sandboxes SET state = ?, stop_reason = ?, stopped_at_ms = ? WHERE serial = ?",
      {sql(state_after(reason)), sql(reason), now_ms, serial}));
  return database_->run("DELETE FROM checkpoints WHERE sandbox = ?", {serial});
}

Result<> StateStore::select(const std::string& condition, std::initializer_list<SqlValue> values,
                            const std::function<bool(Record)>& visit) {
  bool damaged = false;
  const auto read = [&](const Row& row) {
    Record record{row.number(0),
                  std::string(row.bytes(1)),
                  std::string(row.bytes(2)),
                  std::string(row.bytes(3)),
                  static_cast<State>(row.number(4)),
                  static_cast<StopReason>(row.number(5)),
                  std::string(row.bytes(6))};
    record.epoch = static_cast<uint64_t>(row.number(8));
    record.paused_at_ms = row.number(9);
    record.paused_by = static_cast<Cause>(row.number(10));
    damaged = !wire::decode_fields(row.bytes(7), record.description) ||
              record.state > State::paused || record.stop_reason > kLastStopReason ||
              record.paused_by > Cause::pressure;
    return !damaged && visit(std::move(record));
  };
  DSEC_CHECK(database_->run(
      "SELECT serial, id, job, key, state, stop_reason, handle, description, epoch, paused_at_ms, "
      "paused_by FROM sandboxes WHERE " +
          condition,
      values, read));
  return damaged ? fail(Code::internal, "the state database holds a damaged sandbox") : ok();
}

Result<std::optional<Record>> StateStore::find_by_id(std::string_view id) {
  std::optional<Record> found;
  DSEC_CHECK(select("id = ?", {id}, [&](Record record) {
    found = std::move(record);
    return false;
  }));
  return found;
}

Result<std::optional<Record>> StateStore::find_by_key(std::string_view job, std::string_view key) {
  std::optional<Record> found;
  DSEC_CHECK(select("job = ? AND key = ?", {job, key}, [&](Record record) {
    found = std::move(record);
    return false;
  }));
  return found;
}

Result<> StateStore::free_key(std::string_view job, std::string_view key) {
  return database_->run(
      "UPDATE sandboxes SET key = NULL, key_hash = NULL WHERE job = ? AND key = ?", {job, key});
}

Result<std::vector<Record>> StateStore::list(const ListFilter& filter) {
  // Each form is its own statement, so that SQLite can pick an index for it.
  const std::string condition = cat(
      filter.job ? "job = ?1" : "?1 IS NULL", filter.key ? " AND key = ?2" : " AND ?2 IS NULL",
      filter.state ? " AND state = ?3" : " AND ?3 IS NULL",
      filter.live ? cat(" AND state IN (", sql(State::running), ", ", sql(State::paused), ")") : "",
      " AND serial > ?4 ORDER BY serial");
  const SqlValue state = filter.state ? SqlValue(sql(*filter.state)) : SqlValue(nullptr);
  std::vector<Record> records;
  DSEC_CHECK(select(
      condition, {text_or_null(filter.job), text_or_null(filter.key), state, filter.after_serial},
      [&](Record record) {
        const auto has = [&](const std::string& label) {
          return std::ranges::binary_search(record.description.labels, label);
        };
        if (auth::is_within(auth::split_job(record.job).project, filter.project) &&
            std::ranges::all_of(filter.labels, has)) {
          records.push_back(std::move(record));
        }
        return records.size() < filter.limit;
      }));
  return records;
}

Result<> StateStore::update(const Record& record) {
  const std::string description = wire::encode_fields(record.description);
  return database_->run(
      "UPDATE sandboxes SET state = ?, paused_at_ms = ?, paused_by = ?, handle = ?, "
      "description = ? WHERE serial = ? AND stopped_at_ms IS NULL",
      {sql(record.state), record.paused_at_ms, sql(record.paused_by), record.handle,
       Blob{description}, record.serial});
}

Result<uint64_t> StateStore::take_epoch(int64_t serial, std::string_view claim, int64_t trainer) {
  uint64_t epoch = 0;
  DSEC_CHECK(database_->run(
      "UPDATE sandboxes SET epoch = epoch + (claim IS NOT ?1), claim = ?1, "
      "trainer = max(trainer, ?3) WHERE serial = ?2 AND (?3 = 0 OR ?3 >= trainer) RETURNING epoch",
      {claim, serial, trainer}, [&](const Row& row) {
        epoch = static_cast<uint64_t>(row.number(0));
        return true;
      }));
  if (epoch > 0) {
    return epoch;
  }
  return trainer == 0
             ? fail(Code::not_found, "the sandbox's history has just been forgotten")
             : fail(Code::superseded, "a trainer that took the job's lease later has this ",
                    "sandbox; leave it to that one, or take the lease anew");
}

Result<> StateStore::put_checkpoint(int64_t serial, const Checkpoint& checkpoint) {
  const std::string bytes = wire::encode_fields(checkpoint);
  return database_->run(
      "INSERT INTO checkpoints SELECT serial, ?, ? FROM sandboxes "
      "WHERE serial = ? AND stopped_at_ms IS NULL",
      {checkpoint.name, Blob{bytes}, serial});
}

Result<> StateStore::drop_checkpoint(int64_t serial, std::string_view name) {
  return database_->run("DELETE FROM checkpoints WHERE sandbox = ? AND name = ?", {serial, name});
}

Result<std::vector<Checkpoint>> StateStore::checkpoints(int64_t serial) {
  std::vector<Checkpoint> all;
  bool whole = true;
  DSEC_CHECK(database_->run("SELECT checkpoint FROM checkpoints WHERE sandbox = ? ORDER BY rowid",
                            {serial}, [&](const Row& row) {
                              whole = wire::decode_fields(row.bytes(0), all.emplace_back());
                              return whole;
                            }));
  if (!whole) {
    return fail(Code::internal, "the state database holds a damaged checkpoint");
  }
  return all;
}

}  // namespace dsec
