#include "cli/eval/evaluation.h"

#include <algorithm>
#include <csignal>

#include "base/parallel.h"
#include "cli/eval/attempt.h"
#include "cli/eval/report.h"
#include "cli/eval/tally.h"
#include "cli/grammar.h"
#include "cli/image_calls.h"
#include "cli/interrupts.h"
#include "os/file.h"

namespace dsec::cli {
namespace {

Result<> clear_attempt(Api& api, EvalJournal& journal, const TaskFootprint& footprint) {
  DSEC_CHECK(remove_footprint(api, footprint));
  return journal.note_removed(footprint);
}

Result<std::map<std::string, std::string>> stored_digests(Api& api) {
  DSEC_TRY(answer, list_images(api));
  std::map<std::string, std::string> digests;
  for (const json::object& image : objects_at(answer, "images")) {
    digests[text_at(image, "name")] = text_at(image, "digest");
  }
  return digests;
}

// An id may hold anything, so the attempt's own digits make the name unique.
std::string path_of_log(const std::string& id, const TaskFootprint& footprint) {
  constexpr size_t kLongestStem = 100;
  std::string stem = id.substr(0, kLongestStem);
  const auto is_odd = [](unsigned char letter) { return isalnum(letter) == 0 && letter != '-'; };
  std::ranges::replace_if(stem, is_odd, '_');
  return cat("logs/", stem, '.', footprint.name.substr(footprint.name.rfind('-') + 1), ".log");
}

class Evaluation {
 public:
  Evaluation(Api& api, EvalJournal& journal, EvalPlan plan, const EvalSettings& settings)
      : origin_(api), journal_(journal), plan_(std::move(plan)), settings_(settings) {}

  Result<> run(int interrupt) {
    EvalTally tally(plan_.trials.size());
    std::vector<PlannedTrial*> due;
    for (PlannedTrial& planned : plan_.trials) {
      if (!planned.result) {
        due.push_back(&planned);
      } else if (has_status(*planned.result, TrialStatus::broken)) {
        tally.show_end(*planned.result);
      } else {
        tally.count(*planned.result);
      }
    }
    // These hold sandboxes, which the rest may be waiting for.
    std::ranges::stable_partition(due, [](const PlannedTrial* it) { return it->open.has_value(); });
    Api api = origin_.another(interrupt);
    for (const TaskFootprint& footprint : plan_.leftovers) {
      DSEC_CHECK(pause_for({}, interrupt));
      clear(api, footprint);
    }
    return in_parallel(due.size(), settings_.jobs,
                       [&](size_t index) { return settle(*due[index], interrupt, tally); });
  }

  Result<json::object> write_report() {
    json::object about = settings_.about;
    about["job"] = journal_.job();
    json::object report = make_eval_report(about, plan_.trials);
    DSEC_CHECK(replace_file(journal_.folder(), "report.json", to_text(report) + '\n', 0644));
    return report;
  }

  void introduce() const {
    if (plan_.kept > 0 || plan_.changed > 0 || count_open() > 0) {
      notify(cat("resuming ", settings_.folder, ": ", plan_.kept, " done, ", count_open(),
                 " under way, ", plan_.changed, " changed since"));
    }
  }

  uint64_t count_open() const {
    const auto is_open = [](const PlannedTrial& planned) { return planned.open.has_value(); };
    return static_cast<uint64_t>(std::ranges::count_if(plan_.trials, is_open));
  }

 private:
  // Makes attempts until one ends without a platform fault, or the retries are spent.
  Result<> settle(PlannedTrial& planned, int interrupt, EvalTally& tally) {
    Api api = origin_.another(interrupt);
    Api cleaner = origin_.another(-1);
    for (uint64_t retry = 0;; ++retry) {
      DSEC_CHECK(pause_for({}, interrupt));
      DSEC_TRY(footprint, planned.open ? *planned.open
                                       : journal_.begin(planned.trial.task, planned.fingerprint,
                                                        planned.images));
      planned.open = footprint;
      DSEC_TRY(ended, attempt_trial(api, planned.trial, footprint, settings_.retries));
      DSEC_CHECK(record(planned, footprint, ended));
      clear(cleaner, footprint);
      if (!has_status(ended.result, TrialStatus::platform_fault) || retry == settings_.retries) {
        tally.show_end(ended.result);
        planned.result = std::move(ended.result);
        return {};
      }
      notify(cat("trying ", planned.trial.task.id,
                 " again after a platform fault: ", text_at(ended.result, "detail")));
      DSEC_CHECK(pause_before_retry(retry, interrupt));
    }
  }

  Result<> record(PlannedTrial& planned, const TaskFootprint& footprint, AttemptEnd& ended) {
    if (!ended.log.empty()) {
      const std::string path = path_of_log(planned.trial.task.id, footprint);
      DSEC_CHECK(replace_file(journal_.folder(), path, ended.log, 0644));
      ended.result["log"] = path;
    }
    const json::array& faults = array_at(ended.result, "faults");
    planned.faults.insert(planned.faults.end(), faults.begin(), faults.end());
    ended.result["faults"] = planned.faults;
    DSEC_CHECK(journal_.end(footprint, ended.result));
    planned.open.reset();
    return {};
  }

  // The next run tries again if this fails.
  void clear(Api& api, const TaskFootprint& footprint) {
    if (const auto cleared = clear_attempt(api, journal_, footprint); !cleared) {
      notify(cat("the sandboxes or snapshot of ", footprint.name,
                 " are left: ", cleared.error().message));
    }
  }

  Api& origin_;
  EvalJournal& journal_;
  EvalPlan plan_;
  const EvalSettings& settings_;
};

}  // namespace

Result<int> run_evaluation(Api& api, EvalJournal& journal, std::vector<Trial> trials,
                           const EvalSettings& settings) {
  DSEC_TRY(digests, stored_digests(api));
  EvalPlan plan = plan_eval(std::move(trials), journal.earlier(), digests, settings.retries_broken);
  Evaluation evaluation(api, journal, std::move(plan), settings);
  std::signal(SIGPIPE, SIG_IGN);
  DSEC_TRY(signals, catch_signals({SIGHUP, SIGINT, SIGQUIT, SIGTERM}));
  // If this process is killed, an earlier run's report must not pass for its own.
  DSEC_CHECK(evaluation.write_report());
  evaluation.introduce();
  const Result<> ran = evaluation.run(signals.get());
  DSEC_TRY(report, evaluation.write_report());
  const std::string summary = cat(summary_of_report(report), "The report is ",
                                  printable(settings.folder), "/report.json\n");
  DSEC_CHECK(print(settings.prints_json ? to_text(report) + '\n' : summary));
  if (!ran) {
    notify(cat("stopped with ", format_count(evaluation.count_open(), "task", "tasks"),
               " under way; run the same command to go on, or add --abandon to delete what they ",
               "have on the server"));
    return exit_code_after(ran, signals);
  }
  const json::object& counts = object_at(report, "counts");
  if (size_at(counts, "platform_fault") > 0) {
    notify("run the same command to try the tasks with platform faults again");
    return kCouldNotRun;
  }
  return size_at(counts, "broken") > 0 ? kFailed : 0;
}

Result<int> abandon_evaluation(Api& api, EvalJournal& journal) {
  uint64_t count = 0;
  for (const JournalEntry& entry : journal.earlier()) {
    if (!entry.is_removed) {
      DSEC_CHECK(clear_attempt(api, journal, entry.footprint));
      count += entry.result ? 0 : 1;
    }
  }
  notify(cat("gave up ", format_count(count, "task", "tasks"), " under way; results are kept"));
  return 0;
}

}  // namespace dsec::cli
