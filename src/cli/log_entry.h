// One line of an exported trajectory.
#pragma once

#include "base/units.h"
#include "cli/json_fields.h"

namespace dsec::cli {

// A command's input and both its outputs, with every byte escaped, are shorter.
constexpr size_t kLongestEntry = 512 * kMiB;

struct LogEntry {
  std::string sandbox;
  int64_t index = 0;
  std::string step, kind, at;
  json::object request;
  std::optional<json::object> result;  // None while it runs, or if it was cut off.

  // Empty unless it failed.
  const json::object& error() const;
  bool succeeded() const { return result && error().empty(); }
  bool is_read() const { return kind == "read_file" || kind == "read_folder"; }
  bool is_write() const { return kind == "write_file" || kind == "write_folder"; }
  bool is_device_input() const {
    return kind == "console" || kind == "keyboard" || kind == "mouse";
  }
  bool is_for_process() const {
    return kind == "input" || kind == "signal" || kind == "resize" || kind == "kill" ||
           kind == "exit";
  }
  // Zero if `at` is not a time.
  std::chrono::milliseconds time() const;
};

// An entry, or the server's word that a log cannot be read any further.
struct LogLine {
  LogEntry entry;
  std::optional<Error> damage;
};

Result<LogLine> parse_log_line(std::string_view text);

// The exact bytes of a field such as "stdout", which may have a twin in base64.
std::string bytes_at(const json::object& object, std::string_view name);

}  // namespace dsec::cli
