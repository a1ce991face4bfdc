#include "cli/eval/journal.h"

#include <sys/file.h>

#include "base/crypto.h"
#include "cli/line_reader.h"
#include "os/file.h"

namespace dsec::cli {
namespace {

constexpr int64_t kEvalJournalVersion = 1;
constexpr size_t kLongestJournalLine = 256 * kMiB;

}  // namespace

Result<std::unique_ptr<EvalJournal>> EvalJournal::open(const std::string& folder, bool may_be_new) {
  auto journal = std::make_unique<EvalJournal>();
  journal->path_ = folder + "/journal.jsonl";
  if (!may_be_new && access(journal->path_.c_str(), F_OK) != 0) {
    return fail(Code::invalid_request, "there is no run in ", quote(folder), "; give its --out");
  }
  DSEC_CHECK(make_directories(AT_FDCWD, folder + "/logs", 0777));
  DSEC_TRY(opened, open_directory(AT_FDCWD, folder));
  DSEC_TRY(file, open_at(AT_FDCWD, journal->path_, O_RDWR | O_CREAT | O_APPEND, 0666));
  if (flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    return fail(Code::invalid_request, "another \"dsec eval\" is using ", folder,
                "; wait for it, or give this one another --out");
  }
  journal->folder_ = std::move(opened);
  journal->file_ = std::move(file);
  DSEC_CHECK(journal->load());
  if (journal->job_.empty()) {
    journal->job_ = "eval-" + random_hex(6);
    DSEC_CHECK(journal->append({{"version", kEvalJournalVersion}, {"job", journal->job_}}));
    fsync(journal->folder());
  }
  return journal;
}

Result<> EvalJournal::load() {
  LineReader reader(source_of_file(file_.get(), path_), kLongestJournalLine);
  std::map<std::string, size_t> places;
  off_t whole = 0;
  for (size_t number = 1;; ++number) {
    DSEC_TRY(line, reader.next());
    if (!line.ends_with('\n')) {
      break;
    }
    const auto applied = apply(parse_object(line).value_or(json::object()), places);
    if (!applied) {
      return fail(Code::invalid_request, path_, ": line ", number, ": ", applied.error().message,
                  "; give another --out to start afresh");
    }
    whole += static_cast<off_t>(line.size());
  }
  DSEC_SYS(ftruncate(file_.get(), whole), "truncate ", path_);
  return {};
}

Result<> EvalJournal::apply(const json::object& record, std::map<std::string, size_t>& places) {
  if (job_.empty()) {
    job_ = text_at(record, "job");
    const bool is_known = number_at(record, "version") == kEvalJournalVersion && !job_.empty();
    return is_known ? ok()
                    : fail(Code::invalid_request, "this version of dsec did not write the file");
  }
  const std::string event = text_at(record, "event");
  const std::string name = text_at(record, "attempt");
  if (event == "began" && !name.empty() && places.emplace(name, earlier_.size()).second) {
    earlier_.push_back({text_at(record, "task"),
                        text_at(record, "fingerprint"),
                        {job_, name, flag_at(record, "snapshot")},
                        object_at(record, "images")});
  } else if (event == "ended" && places.contains(name)) {
    earlier_[places[name]].result = object_at(record, "result");
  } else if (event == "removed" && places.contains(name)) {
    earlier_[places[name]].is_removed = true;
  } else {
    return fail(Code::invalid_request, "it is damaged");
  }
  return {};
}

Result<> EvalJournal::append(const json::object& record) {
  const std::string line = to_text(record) + '\n';
  const std::lock_guard lock(mutex_);
  // Half a line is harmless only at the end.
  if (is_torn_) {
    return fail(Code::internal, "cannot write to ", path_);
  }
  if (const auto written = write_all(file_.get(), line); !written) {
    is_torn_ = true;
    return fail_within(written.error(), path_);
  }
  DSEC_SYS(fdatasync(file_.get()), "sync ", path_);
  return {};
}

Result<TaskFootprint> EvalJournal::begin(const TaskSpec& task, const std::string& fingerprint,
                                         const json::object& images) {
  TaskFootprint footprint{job_, cat(job_, '-', random_hex(6)), needs_snapshot(task)};
  DSEC_CHECK(append({{"event", "began"},
                     {"attempt", footprint.name},
                     {"task", task.id},
                     {"fingerprint", fingerprint},
                     {"images", images},
                     {"snapshot", footprint.may_have_snapshot}}));
  return footprint;
}

Result<> EvalJournal::end(const TaskFootprint& footprint, const json::object& result) {
  return append({{"event", "ended"}, {"attempt", footprint.name}, {"result", result}});
}

Result<> EvalJournal::note_removed(const TaskFootprint& footprint) {
  return append({{"event", "removed"}, {"attempt", footprint.name}});
}

}  // namespace dsec::cli
