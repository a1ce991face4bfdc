#include "cli/replay/script.h"

#include <unistd.h>

#include "cli/display.h"
#include "cli/file_stream.h"
#include "os/file.h"

namespace dsec::cli {
namespace {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

}  // namespace

Result<Script> Script::load(ByteSource source, const std::string& name,
                            const std::optional<std::string>& sandbox) {
  Script script;
  DSEC_TRY(file, make_temporary_file());
  script.file_ = std::move(file);
  LineReader lines(std::move(source), kLongestEntry);
  for (uint64_t number = 1;; ++number) {
    const auto text = lines.next();
    if (text && text->empty()) {
      break;
    }
    const auto taken =
        text.and_then([&](std::string_view line) { return script.take_line(line, sandbox); });
    if (!taken) {
      return fail_within(taken.error(), name, ", line ", number);
    }
  }
  if (script.last_index_ < 0) {
    return fail(Code::invalid_request, name, " has no entries",
                sandbox ? " of sandbox " + quote(*sandbox) : "");
  }
  DSEC_SYS(lseek(script.file_.get(), 0, SEEK_SET), "rewind the temporary file");
  script.lines_.emplace(source_of_file(script.file_.get(), "the temporary file"), kLongestEntry);
  return script;
}

Result<> Script::take_line(std::string_view text, const std::optional<std::string>& wanted) {
  // Files that were joined have a mark at each start.
  text = trim(text.substr(text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0));
  if (text.empty()) {
    return {};
  }
  DSEC_TRY(line, parse_log_line(text));
  if (line.damage) {
    // Damage that follows another sandbox's entries leaves ours whole.
    if (wanted && (among_others_ || last_index_ < 0)) {
      notify(cat("warning: the file reports damage outside the entries of ", quote(*wanted)));
      return {};
    }
    return fail_within(*line.damage, "the log is incomplete, so nothing was replayed: ",
                       traits(line.damage->code).name);
  }
  among_others_ = wanted && line.entry.sandbox != *wanted;
  if (among_others_) {
    return {};
  }
  DSEC_CHECK(admit(line.entry));
  if (auto written = write_all(file_.get(), cat(text, '\n')); !written) {
    return fail_within(written.error(), "copy it to a temporary file (TMPDIR names the folder)");
  }
  return {};
}

Result<> Script::admit(const LogEntry& entry) {
  if (last_index_ < 0) {
    if (entry.kind != "create" || entry.index != 0) {
      return fail(Code::invalid_request,
                  "a replay starts at entry 0, the create; export the log without --from");
    }
    sandbox_ = entry.sandbox;
  } else if (entry.sandbox != sandbox_) {
    return fail(Code::invalid_request, "it has the entries of several sandboxes, such as ",
                quote(sandbox_), " and ", quote(entry.sandbox), "; choose one with --sandbox");
  } else if (entry.index <= last_index_) {
    return fail(Code::invalid_request, "entry ", entry.index, " comes after entry ", last_index_);
  } else if (entry.index > last_index_ + 1) {
    notify(cat("warning: entries are missing between ", last_index_, " and ", entry.index));
  }
  last_index_ = entry.index;

  DSEC_TRY(treatment, treatment_of(entry));
  if (treatment == Treatment::compare) {
    last_compared_ = entry.index;
  }
  if (treatment != Treatment::skip && entry.kind == "checkpoint") {
    checkpoint_named_[text_at(entry.request, "name")] = entry.index;
  }
  if (treatment != Treatment::skip && entry.kind == "rollback") {
    const auto found = checkpoint_named_.find(text_at(entry.request, "checkpoint"));
    if (found != checkpoint_named_.end()) {
      last_rollback_to_[found->second] = entry.index;
    }
  }
  return {};
}

Result<std::optional<LogEntry>> Script::next() {
  DSEC_TRY(text, lines_->next());
  if (text.empty()) {
    return std::nullopt;
  }
  DSEC_TRY(line, parse_log_line(text));
  return std::move(line.entry);
}

bool Script::rolls_back_after(int64_t index, int64_t checkpoint_index) const {
  const auto found = last_rollback_to_.find(checkpoint_index);
  return found != last_rollback_to_.end() && found->second > index;
}

}  // namespace dsec::cli
