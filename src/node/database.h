// One SQLite connection, with prepared statements kept for reuse. For one thread at a time.
#pragma once

#include <functional>
#include <memory>
#include <unordered_map>
#include <variant>

#include "base/result.h"

struct sqlite3;
struct sqlite3_stmt;

namespace dsec {

struct Blob {
  std::string_view bytes;
};

using SqlValue = std::variant<std::nullptr_t, int64_t, std::string_view, Blob>;

template <class Number>
int64_t sql(Number number) {
  return static_cast<int64_t>(number);
}

class Row {
 public:
  explicit Row(sqlite3_stmt* statement) : statement_(statement) {}
  int64_t number(int column) const;
  // Valid until the next row.
  std::string_view bytes(int column) const;

 private:
  sqlite3_stmt* statement_;
};

class Database {
 public:
  // Return false to stop.
  using RowVisitor = std::function<bool(const Row&)>;

  static Result<std::unique_ptr<Database>> open(const std::string& path);
  ~Database();

  Result<> run_script(const char* sql);
  Result<> run(const std::string& sql, std::initializer_list<SqlValue> values,
               const RowVisitor& visit = {});
  // All of it is written, or none.
  Result<> transact(const std::function<Result<>()>& work);
  int64_t last_row_id() const;
  int64_t rows_changed() const;

  // Replaces automatic checkpoints: after each commit, `notify` gets the log's length in pages.
  void on_commit(std::function<void(int pages)> notify);
  Result<> checkpoint();

 private:
  Failure failure() const;

  sqlite3* connection_ = nullptr;
  std::unordered_map<std::string, sqlite3_stmt*> statements_;
  std::function<void(int)> on_commit_;
};

}  // namespace dsec
