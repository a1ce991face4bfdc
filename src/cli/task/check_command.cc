// dsec task check.
#include <algorithm>
#include <csignal>
#include <map>

#include "base/parallel.h"
#include "cli/display.h"
#include "cli/entry_text.h"
#include "cli/eval/eval_command.h"
#include "cli/interrupts.h"
#include "cli/task/grading.h"
#include "cli/task/leak_search.h"
#include "cli/task/task_choice.h"

namespace dsec::cli {
namespace {

struct CheckOptions {
  TaskChoice tasks;
  std::optional<int64_t> runs, jobs;
  bool json = false;
};

struct TaskVerdict {
  std::vector<TaskProblem> problems;
  std::vector<std::string> notes;
  uint64_t idle_passes = 0;
  uint64_t solution_passes = 0;
  std::optional<Error> fault;  // The check did not end, through no fault of the task.

  std::string_view status() const {
    return fault ? "platform_fault" : problems.empty() ? "ok" : "failed";
  }
};

TaskProblem problem_with(std::string kind, std::string_view what, const json::object& result) {
  constexpr size_t kKeptOutput = 4 * kKiB;
  std::string output = text_at(result, "stdout") + text_at(result, "stderr");
  output.erase(0, output.size() - std::min(output.size(), kKeptOutput));
  return {std::move(kind), cat(what, " (", format_ending(result), ')'), "", std::move(output)};
}

Result<> try_doing_nothing(TaskRunner& runner, uint64_t runs, TaskVerdict& verdict) {
  json::object passing;
  for (uint64_t run = 0; run < runs; ++run) {
    DSEC_TRY(sandbox, runner.start_rollout());
    DSEC_TRY(verified, runner.verify(sandbox));
    DSEC_CHECK(runner.remove(sandbox));
    if (grade_of(runner.task(), verified).passed()) {
      ++verdict.idle_passes;
      passing = std::move(verified);
    }
  }
  if (verdict.idle_passes > 0) {
    const std::string what = cat("with no work done, the verifier passed ", verdict.idle_passes,
                                 " of ", format_count(runs, "run", "runs"));
    verdict.problems.push_back(problem_with("passes_untouched", what, passing));
  }
  return {};
}

// The solution's own exit code counts only to explain a failure: it is the work that is graded.
Result<SolvedWork> try_solution(TaskRunner& runner, uint64_t runs, TaskVerdict& verdict) {
  SolvedWork work;
  std::optional<TaskProblem> failure;
  for (uint64_t run = 0; run < runs; ++run) {
    DSEC_TRY(sandbox, runner.start_rollout());
    DSEC_TRY(solved, runner.perform(sandbox, runner.task().solution));
    DSEC_TRY(verified, runner.verify(sandbox));
    const TaskGrade grade = grade_of(runner.task(), verified);
    if (grade.passed() ? ++verdict.solution_passes == 1 : run == 0) {
      DSEC_TRY(read, read_solved_work(runner, sandbox, verified));
      work = std::move(read);
    }
    DSEC_CHECK(runner.remove(sandbox));
    if (grade.passed() || failure) {
      continue;
    }
    failure = has_passed(solved) ? problem_with("", "the verifier failed", verified)
                                 : problem_with("", "its own command failed", solved);
    if (runner.task().tests) {
      failure->detail += "; " + grade.detail;
    }
    if (const auto dropped = texts_at(verified, "dropped"); !dropped.empty()) {
      failure->detail += cat("; ", format_count(dropped.size(), "change was", "changes were"),
                             " not kept, such as ", dropped[0]);
    }
  }
  if (failure) {
    failure->kind = verdict.solution_passes == 0 ? "solution_fails" : "solution_flaky";
    failure->detail = cat("the solution passed ", verdict.solution_passes, " of ",
                          format_count(runs, "run", "runs"), ": ", failure->detail);
    verdict.problems.push_back(std::move(*failure));
  }
  return work;
}

Result<> try_task(TaskRunner& runner, uint64_t runs, TaskVerdict& verdict) {
  if (!runner.task().refusal.empty()) {
    verdict.problems.push_back({"ungradable", runner.task().refusal});
    return {};
  }
  DSEC_TRY(prepared, runner.set_up());
  if (!has_passed(prepared)) {
    verdict.problems.push_back(problem_with("setup_fails", "the set-up failed", prepared));
    return {};
  }
  DSEC_CHECK(try_doing_nothing(runner, runs, verdict));
  const bool has_solution = !runner.task().solution.empty();
  if (!has_solution) {
    verdict.problems.push_back({"no_solution", "nothing shows that it can be solved"});
  }
  DSEC_TRY(work, has_solution ? try_solution(runner, runs, verdict) : SolvedWork());
  return find_leaks(runner, std::move(work), verdict.problems, verdict.notes);
}

std::string verdict_as_json(const TaskSpec& task, const TaskVerdict& verdict, uint64_t runs) {
  const auto or_null = [](const std::string& text) {
    return text.empty() ? json::value() : json::value(to_utf8(text));
  };
  json::array problems;
  for (const TaskProblem& problem : verdict.problems) {
    problems.push_back(json::object{{"kind", problem.kind},
                                    {"detail", to_utf8(problem.detail)},
                                    {"path", or_null(problem.path)},
                                    {"output", or_null(problem.output)}});
  }
  json::array notes;
  std::ranges::transform(verdict.notes, std::back_inserter(notes), or_null);
  json::value fault;
  if (verdict.fault) {
    fault = json::object{{"code", traits(verdict.fault->code).name},
                         {"message", to_utf8(verdict.fault->message)}};
  }
  return to_text(json::object{{"id", task.id},
                              {"status", verdict.status()},
                              {"runs", runs},
                              {"untouched_passes", verdict.idle_passes},
                              {"solution_passes", verdict.solution_passes},
                              {"problems", std::move(problems)},
                              {"notes", std::move(notes)},
                              {"fault", std::move(fault)}}) +
         '\n';
}

std::string verdict_as_text(const TaskSpec& task, const TaskVerdict& verdict) {
  const auto line = [](const std::string& text) {
    return format_phrase(text, Length::full) + '\n';
  };
  const char* label = verdict.fault ? "FAULT " : verdict.problems.empty() ? "ok    " : "FAILED";
  std::string text = line(cat(label, "  ", task.id));
  for (const TaskProblem& problem : verdict.problems) {
    text += line(cat("  ", problem.kind, ": ", problem.path, problem.path.empty() ? "" : ": ",
                     problem.detail));
    text += format_block("output", problem.output, Length::cut);
  }
  for (const std::string& note : verdict.notes) {
    text += line("  note: " + note);
  }
  return verdict.fault ? text + line("  platform fault: " + verdict.fault->message) : text;
}

// Fails only if it was interrupted.
Result<TaskVerdict> check_task(const Api& origin, int interrupt, const TaskSpec& task,
                               uint64_t runs) {
  Api api = origin.another(interrupt);
  TaskRunner runner(api, task);
  TaskVerdict verdict;
  const Result<> tried = try_task(runner, runs, verdict);
  api.hang_up();
  Api cleaner = origin.another(-1);
  if (const auto cleaned = runner.clean_up(cleaner); !cleaned && tried) {
    verdict.notes.push_back("its sandboxes or snapshot are left: " + cleaned.error().message);
  }
  if (tried) {
    return verdict;
  }
  if (was_interrupted(tried.error())) {
    return Failure(tried.error());
  }
  if (is_doing_of_task(tried.error())) {
    verdict.problems.push_back(
        {"refused", cat(traits(tried.error().code).name, ": ", tried.error().message)});
  } else {
    verdict.fault = tried.error();
  }
  return verdict;
}

Result<int> check_tasks(Api& api, const std::vector<TaskSpec>& tasks, const CheckOptions& options) {
  std::signal(SIGPIPE, SIG_IGN);
  DSEC_TRY(signals, catch_signals({SIGHUP, SIGINT, SIGQUIT, SIGTERM}));
  // One error is enough for a server that is not there.
  DSEC_CHECK(api.call({"GET", {"sandboxes"}, {{"limit", "1"}}}));
  const auto runs = static_cast<uint64_t>(options.runs.value_or(3));
  std::mutex mutex;
  std::map<std::string_view, uint64_t> counts;
  const auto check_one = [&](size_t index) -> Result<> {
    const TaskSpec& task = tasks[index];
    DSEC_TRY(verdict, check_task(api, signals.get(), task, runs));
    const std::lock_guard lock(mutex);
    ++counts[verdict.status()];
    return print(options.json ? verdict_as_json(task, verdict, runs)
                              : verdict_as_text(task, verdict));
  };
  const auto jobs = static_cast<size_t>(options.jobs.value_or(4));
  if (const auto checked = in_parallel(tasks.size(), jobs, check_one); !checked) {
    return exit_code_after(checked, signals);
  }
  const uint64_t faults = counts["platform_fault"];
  notify(cat(format_count(tasks.size(), "task", "tasks"), ": ", counts["ok"], " ok, ",
             counts["failed"], " failed",
             faults > 0 ? cat(", ", faults, " to check again after a platform fault") : ""));
  return faults > 0 ? kCouldNotRun : counts["failed"] > 0 ? kFailed : 0;
}

}  // namespace

std::vector<Command> task_grammar(Arguments& to) {
  const auto options = std::make_shared<CheckOptions>();
  std::vector<Parameter> parameters = {
      {"FILE", &options->tasks.file, "", "A task, or many; - is standard input"},
      {"--runs", &options->runs, "N", "How often to try each; default 3", {{1, 1000}}},
      {"-j,--jobs", &options->jobs, "N", "How many tasks at once; default 4", {{1, 256}}},
      {"--json", &options->json, "", "Print a line of JSON for each task"},
  };
  const auto check = [&to, options]() -> Result<int> {
    const auto tasks = read_chosen_tasks(options->tasks);
    if (!tasks) {
      notify(tasks.error().message);
      return kBadUsage;
    }
    return with_server(to, [&](Api& api) { return check_tasks(api, *tasks, *options); })();
  };
  return {{"task", "Work with files of tasks"},
          {"task check",
           "Try tasks before training, and search their images for the answer",
           joined(std::move(parameters), choice_parameters(options->tasks)),
           check,
           {},
           kCouldNotRun},
          eval_command(to)};
}

}  // namespace dsec::cli
