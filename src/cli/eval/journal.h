// What a run has begun and finished, on disk, so that the next can go on from there.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "cli/task/task_runner.h"
#include "os/fd.h"

namespace dsec::cli {

struct JournalEntry {
  std::string task;
  std::string fingerprint;
  TaskFootprint footprint;
  json::object images;  // The digests of those that were stored when it began.
  std::optional<json::object> result;
  bool is_removed = false;  // Its footprint is.
};

// Any thread may use it.
class EvalJournal {
 public:
  // Holds the folder against other runs. A last line that a crash tore is dropped.
  static Result<std::unique_ptr<EvalJournal>> open(const std::string& folder, bool may_be_new);

  int folder() const { return folder_.get(); }
  const std::string& job() const { return job_; }

  // The attempts that the file had when it was opened, oldest first.
  const std::vector<JournalEntry>& earlier() const { return earlier_; }

  // It is on disk before the server hears of it, so nothing there is ever unaccounted for.
  Result<TaskFootprint> begin(const TaskSpec& task, const std::string& fingerprint,
                              const json::object& images);
  Result<> end(const TaskFootprint& footprint, const json::object& result);
  Result<> note_removed(const TaskFootprint& footprint);

 private:
  Result<> load();
  Result<> apply(const json::object& record, std::map<std::string, size_t>& places);
  Result<> append(const json::object& record);

  std::string path_;
  Fd folder_, file_;
  std::string job_;
  std::vector<JournalEntry> earlier_;
  std::mutex mutex_;
  bool is_torn_ = false;
};

}  // namespace dsec::cli
