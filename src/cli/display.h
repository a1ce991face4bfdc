// Text for people: notices, tables and progress, safe whoever wrote their parts.
#pragma once

#include <string>
#include <vector>

#include "base/result.h"
#include "base/units.h"

namespace dsec::cli {

// With an escape in place of whatever a terminal could take as a command.
std::string printable(std::string_view text);

// A line on standard error, in place of a bar that is there.
void show_line(std::string_view text);

// Likewise, after "dsec: ". It may have more lines.
void notify(std::string_view message);

Result<> print(std::string_view text);

using Row = std::vector<std::string>;
std::string format_table(const std::vector<Row>& rows);

// Takes the column out unless it has two different texts. The first row has the headings, and every
// row has all columns.
void drop_uniform_column(std::vector<Row>& rows, std::string_view heading);

std::string format_size(uint64_t bytes);

// "1 file", "2 files".
std::string format_count(uint64_t count, std::string_view one, std::string_view many);

// "2026-01-02 03:04:05" from RFC 3339.
std::string format_time(std::string_view time);

// On standard error: a bar on a terminal, and otherwise a line for each stage and every 5 s.
class Progress {
 public:
  Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  // `total` is zero if unknown.
  void show(std::string_view stage, uint64_t done, uint64_t total);
  // For things that are counted, and only on a terminal. `total` is not zero.
  void show_share(std::string_view text, uint64_t done, uint64_t total) const;

 private:
  bool on_terminal_;
  std::string stage_;
  Deadline shown_at_;
};

}  // namespace dsec::cli
