#include "node/database.h"

#include <sqlite3.h>

#include "base/scope_exit.h"

namespace dsec {
namespace {

struct Binder {
  sqlite3_stmt* statement;
  int index;

  // A null pointer would bind NULL in place of an empty value.
  static const char* data_of(std::string_view bytes) { return bytes.empty() ? "" : bytes.data(); }

  int operator()(std::nullptr_t) const { return sqlite3_bind_null(statement, index); }
  int operator()(int64_t number) const { return sqlite3_bind_int64(statement, index, number); }
  int operator()(std::string_view text) const {
    return sqlite3_bind_text64(statement, index, data_of(text), text.size(), SQLITE_STATIC,
                               SQLITE_UTF8);
  }
  int operator()(Blob blob) const {
    return sqlite3_bind_blob64(statement, index, data_of(blob.bytes), blob.bytes.size(),
                               SQLITE_STATIC);
  }
};

}  // namespace

int64_t Row::number(int column) const { return sqlite3_column_int64(statement_, column); }

std::string_view Row::bytes(int column) const {
  const auto* data = static_cast<const char*>(sqlite3_column_blob(statement_, column));
  const auto size = static_cast<size_t>(sqlite3_column_bytes(statement_, column));
  return data == nullptr ? std::string_view() : std::string_view(data, size);
}

Result<std::unique_ptr<Database>> Database::open(const std::string& path) {
  // Keeping memory statistics takes a global lock for each allocation.
  [[maybe_unused]] static const int configured = sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
  auto database = std::make_unique<Database>();
  constexpr int kFlags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX;
  if (sqlite3_open_v2(path.c_str(), &database->connection_, kFlags, nullptr) != SQLITE_OK) {
    return fail_within(database->failure().value(), path);
  }
  sqlite3_busy_timeout(database->connection_, 10'000);
  return database;
}

Database::~Database() {
  for (const auto& [sql, statement] : statements_) {
    sqlite3_finalize(statement);
  }
  sqlite3_close(connection_);
}

Failure Database::failure() const {
  const bool full = sqlite3_errcode(connection_) == SQLITE_FULL;
  return fail(full ? Code::no_capacity : Code::internal,
              "the state database: ", sqlite3_errmsg(connection_),
              full ? "; free space in the state directory" : "");
}

Result<> Database::run_script(const char* sql) {
  return sqlite3_exec(connection_, sql, nullptr, nullptr, nullptr) == SQLITE_OK ? ok() : failure();
}

Result<> Database::run(const std::string& sql, std::initializer_list<SqlValue> values,
                       const RowVisitor& visit) {
  sqlite3_stmt*& statement = statements_[sql];
  if (statement == nullptr &&
      sqlite3_prepare_v3(connection_, sql.c_str(), -1, SQLITE_PREPARE_PERSISTENT, &statement,
                         nullptr) != SQLITE_OK) {
    return failure();
  }
  const ScopeExit reset([statement] { sqlite3_reset(statement); });
  int index = 0;
  for (const SqlValue& value : values) {
    if (std::visit(Binder{statement, ++index}, value) != SQLITE_OK) {
      return failure();
    }
  }
  while (true) {
    const int status = sqlite3_step(statement);
    if (status != SQLITE_ROW) {
      return status == SQLITE_DONE ? ok() : failure();
    }
    if (visit && !visit(Row(statement))) {
      return {};
    }
  }
}

Result<> Database::transact(const std::function<Result<>()>& work) {
  DSEC_CHECK(run("BEGIN IMMEDIATE", {}));
  auto done = work().and_then([this] { return run("COMMIT", {}); });
  if (!done) {
    std::ignore = run("ROLLBACK", {});
  }
  return done;
}

int64_t Database::last_row_id() const { return sqlite3_last_insert_rowid(connection_); }

int64_t Database::rows_changed() const { return sqlite3_changes64(connection_); }

void Database::on_commit(std::function<void(int pages)> notify) {
  on_commit_ = std::move(notify);
  const auto hook = [](void* self, sqlite3*, const char*, int pages) {
    static_cast<Database*>(self)->on_commit_(pages);
    return SQLITE_OK;
  };
  sqlite3_wal_hook(connection_, hook, this);
}

Result<> Database::checkpoint() {
  const int status =
      sqlite3_wal_checkpoint_v2(connection_, nullptr, SQLITE_CHECKPOINT_PASSIVE, nullptr, nullptr);
  return status == SQLITE_OK ? ok() : failure();
}

}  // namespace dsec
