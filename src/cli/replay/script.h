// One sandbox's trajectory, checked from end to end before any of it runs.
#pragma once

#include <map>

#include "cli/line_reader.h"
#include "cli/replay/verdict.h"

namespace dsec::cli {

// It is held in a temporary file: a log may be larger than memory, and a server would not keep its
// answer open for as long as a replay takes.
class Script {
 public:
  // `source` gives JSON Lines, and `name` is for messages. With `sandbox`, the entries of others
  // are passed over.
  static Result<Script> load(ByteSource source, const std::string& name,
                             const std::optional<std::string>& sandbox);

  // The first is a create. Nothing at the end.
  Result<std::optional<LogEntry>> next();

  // These are about the entries after that index.
  bool compares_after(int64_t index) const { return last_compared_ > index; }
  bool rolls_back_after(int64_t index, int64_t checkpoint_index) const;

 private:
  Script() = default;

  Result<> take_line(std::string_view text, const std::optional<std::string>& wanted);
  Result<> admit(const LogEntry& entry);

  Fd file_;
  std::optional<LineReader> lines_;
  std::string sandbox_;
  int64_t last_index_ = -1;
  int64_t last_compared_ = -1;
  bool among_others_ = false;
  std::map<std::string, int64_t> checkpoint_named_;
  std::map<int64_t, int64_t> last_rollback_to_;
};

}  // namespace dsec::cli
