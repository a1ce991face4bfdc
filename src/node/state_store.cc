#include "node/state_store.h"

#include <algorithm>

#include "base/log.h"
#include "os/file.h"
#include "os/tree.h"

namespace dsec {
namespace {

constexpr int64_t kFormat = 1;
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
    next_index INTEGER NOT NULL DEFAULT 0,
    handle TEXT NOT NULL,
    description BLOB NOT NULL,
    UNIQUE (job, key)
  );
  CREATE INDEX sandboxes_by_state ON sandboxes (state);
  CREATE INDEX sandboxes_by_stop ON sandboxes (stopped_at_ms) WHERE stopped_at_ms IS NOT NULL;
  CREATE TABLE steps (
    sandbox INTEGER NOT NULL,
    step TEXT NOT NULL,
    position INTEGER NOT NULL,
    fingerprint TEXT NOT NULL,
    busy_until_ms INTEGER NOT NULL,
    size INTEGER NOT NULL DEFAULT 0,
    answer BLOB,
    UNIQUE (sandbox, step)
  );
  PRAGMA user_version = 1;
  COMMIT;
)";

template <class Number>
int64_t sql(Number number) {
  return static_cast<int64_t>(number);
}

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
  DSEC_CHECK(database.run_script(kSettings));
  return format == 0 ? database.run_script(kSchema) : ok();
}

}  // namespace

Result<std::unique_ptr<StateStore>> StateStore::open(const std::string& directory) {
  const std::string path = directory + "/state.db";
  DSEC_CHECK(make_directories(AT_FDCWD, directory + "/answers", 0700));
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
  DSEC_CHECK(database_->run(
      "INSERT INTO sandboxes (id, job, key, state, handle, description) "
      "VALUES (?, ?, nullif(?, ''), ?, ?, ?)",
      {record.id, record.job, record.key, sql(State::running), record.handle, Blob{description}}));
  return database_->last_row_id();
}

Result<> StateStore::mark_stopped(int64_t serial, StopReason reason) {
  return database_->run(
      "UPDATE sandboxes SET state = ?, stop_reason = ?, stopped_at_ms = ? WHERE serial = ?",
      {sql(state_after(reason)), sql(reason), unix_millis(), serial});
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
    damaged = !wire::decode_fields(row.bytes(7), record.description) ||
              record.state > State::lost || record.stop_reason > StopReason::node_lost;
    return !damaged && visit(std::move(record));
  };
  DSEC_CHECK(database_->run(
      "SELECT serial, id, job, key, state, stop_reason, handle, description FROM sandboxes WHERE " +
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

Result<std::vector<Record>> StateStore::list(const ListFilter& filter) {
  // Each form is its own statement, so that SQLite can pick an index for it.
  const std::string condition =
      cat(filter.job ? "job = ?1" : "?1 IS NULL", filter.key ? " AND key = ?2" : " AND ?2 IS NULL",
          filter.state ? " AND state = ?3" : " AND ?3 IS NULL", " AND serial > ?4 ORDER BY serial");
  const SqlValue state = filter.state ? SqlValue(sql(*filter.state)) : SqlValue(nullptr);
  std::vector<Record> records;
  DSEC_CHECK(select(
      condition, {text_or_null(filter.job), text_or_null(filter.key), state, filter.after_serial},
      [&](Record record) {
        const auto has = [&](const std::string& label) {
          return std::ranges::binary_search(record.description.labels, label);
        };
        if (std::ranges::all_of(filter.labels, has)) {
          records.push_back(std::move(record));
        }
        return records.size() < filter.limit;
      }));
  return records;
}

Result<std::vector<Survivor>> StateStore::running() {
  DSEC_TRY(records, list({.state = State::running, .limit = SIZE_MAX}));
  std::vector<Survivor> survivors;
  for (Record& record : records) {
    Survivor survivor{std::move(record)};
    DSEC_CHECK(database_->run(
        "SELECT max(position) + 1, (SELECT next_index FROM sandboxes WHERE serial = ?1), sum(size),"
        " max(iif(size = 0, busy_until_ms, 0)) FROM steps WHERE sandbox = ?1",
        {survivor.record.serial}, [&](const Row& row) {
          survivor.history = {static_cast<uint64_t>(std::max(row.number(0), row.number(1))),
                              static_cast<uint64_t>(row.number(2))};
          survivor.busy_until_ms = row.number(3);
          return false;
        }));
    survivors.push_back(std::move(survivor));
  }
  return survivors;
}

Result<std::optional<StoredStep>> StateStore::find_step(int64_t serial, std::string_view step) {
  std::optional<StoredStep> found;
  DSEC_CHECK(
      database_->run("SELECT position, fingerprint, answer, busy_until_ms FROM steps WHERE sandbox "
                     "= ? AND step = ?",
                     {serial, step}, [&](const Row& row) {
                       found = {static_cast<uint64_t>(row.number(0)), std::string(row.bytes(1)),
                                std::string(row.bytes(2)), row.number(3)};
                       return false;
                     }));
  return found;
}

Result<bool> StateStore::begin_step(int64_t serial, std::string_view step, const StoredStep& stored,
                                    int64_t busy_until_ms) {
  DSEC_CHECK(
      database_->run("INSERT INTO steps (sandbox, step, position, fingerprint, busy_until_ms) "
                     "VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
                     {serial, step, sql(stored.index), stored.fingerprint, busy_until_ms}));
  return database_->rows_changed() > 0;
}

Result<> StateStore::finish_step(int64_t serial, std::string_view step, std::string_view answer,
                                 uint64_t size) {
  return database_->run("UPDATE steps SET answer = ?, size = ? WHERE sandbox = ? AND step = ?",
                        {Blob{answer}, sql(size), serial, step});
}

Result<> StateStore::drop_step(int64_t serial, std::string_view step) {
  return database_->run("DELETE FROM steps WHERE sandbox = ? AND step = ?", {serial, step});
}

Result<> StateStore::count_entries(int64_t serial, uint64_t next_index) {
  return database_->run("UPDATE sandboxes SET next_index = ? WHERE serial = ?",
                        {sql(next_index), serial});
}

Result<uint64_t> StateStore::stored_bytes() {
  DSEC_TRY(bytes, measure_tree(directory(), "answers"));
  DSEC_CHECK(
      database_->run("SELECT (page_count - freelist_count) * page_size "
                     "FROM pragma_page_count, pragma_freelist_count, pragma_page_size",
                     {}, [&](const Row& row) {
                       bytes += static_cast<uint64_t>(row.number(0));
                       return false;
                     }));
  return bytes;
}

Result<size_t> StateStore::forget_stopped_before(int64_t unix_ms) {
  std::vector<int64_t> serials;
  DSEC_CHECK(database_->run(
      "SELECT serial FROM sandboxes WHERE stopped_at_ms < ? ORDER BY stopped_at_ms LIMIT 16",
      {unix_ms}, [&](const Row& row) {
        serials.push_back(row.number(0));
        return true;
      }));
  for (const int64_t serial : serials) {
    DSEC_CHECK(remove_tree(directory(), answer_folder(serial)));
    DSEC_CHECK(database_->run("DELETE FROM steps WHERE sandbox = ?", {serial}));
    DSEC_CHECK(database_->run("DELETE FROM sandboxes WHERE serial = ?", {serial}));
  }
  return serials.size();
}

}  // namespace dsec
