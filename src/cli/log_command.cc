// dsec log.
#include "cli/api_client.h"
#include "cli/commands.h"
#include "cli/display.h"
#include "cli/entry_text.h"
#include "cli/line_reader.h"

namespace dsec::cli {
namespace {

Call export_call(const LogOptions& options) {
  if (options.job) {
    return {"GET", {"jobs", *options.job, "trajectory"}};
  }
  return {"GET",
          {"sandboxes", options.sandbox_id.value(), "trajectory"},
          {{"from", cat(options.from.value_or(0))}}};
}

// The last entry that was printed.
struct Place {
  std::string sandbox;
  int64_t index = 0;

  std::string describe() const {
    return sandbox.empty() ? "before its first entry"
                           : cat("after entry ", index, " of sandbox ", sandbox);
  }
};

std::string readable(const LogEntry& entry, const Place& last, const LogOptions& options) {
  std::string heading;
  if (options.job && entry.sandbox != last.sandbox) {
    heading = cat(last.sandbox.empty() ? "" : "\n", "sandbox ", printable(entry.sandbox), '\n');
  }
  return heading + format_entry(entry, options.full ? Length::full : Length::cut);
}

}  // namespace

Result<> log_command(Api& api, const LogOptions& options) {
  DSEC_CHECK(api.open(export_call(options)));
  LineReader lines([&] { return api.read_some(); }, kLongestEntry);
  Place last;
  uint64_t damaged = 0;
  while (true) {
    const auto text = lines.next();
    if (text && text->empty()) {
      break;
    }
    const auto line = text.and_then(parse_log_line);
    if (!line) {
      return fail_within(line.error(), "the log is cut off ", last.describe());
    }
    // An export keeps the line about damage, so that nobody takes it for a whole log later.
    if (options.json) {
      DSEC_CHECK(print(*text));
    } else if (!line->damage) {
      DSEC_CHECK(print(readable(line->entry, last, options)));
    }
    if (line->damage) {
      ++damaged;
      notify(
          cat(traits(line->damage->code).name, ' ', last.describe(), ": ", line->damage->message));
    } else {
      last = {line->entry.sandbox, line->entry.index};
    }
  }
  if (damaged > 0) {
    return fail(Code::log_damaged, format_count(damaged, "log is", "logs are"), " incomplete");
  }
  if (options.job && last.sandbox.empty()) {
    notify(cat("job ", quote(*options.job), " has no logs; see \"dsec ps -a\""));
  }
  return {};
}

}  // namespace dsec::cli
