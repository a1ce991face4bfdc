#include "cli/eval/eval_command.h"

#include <algorithm>

#include "cli/display.h"
#include "cli/eval/evaluation.h"
#include "cli/eval/predictions.h"
#include "cli/network_fields.h"
#include "cli/task/records.h"
#include "cli/task/task_choice.h"

namespace dsec::cli {
namespace {

constexpr double kUsualWorkSeconds = 1800;
constexpr size_t kMostWarningsShown = 5;

struct EvalOptions {
  TaskChoice tasks;
  std::optional<std::string> predictions, agent, out;
  bool solution = false;
  bool predicted_only = false;
  std::vector<std::string> layers, env;
  NetworkOptions network;
  std::optional<double> timeout_s;
  std::optional<int64_t> jobs, retries;
  bool retry_broken = false;
  bool abandon = false;
  bool json = false;

  std::string folder() const { return out.value_or("dsec-eval"); }
};

const char* misuse_of_eval(const EvalOptions& options) {
  const int subjects =
      (options.predictions ? 1 : 0) + (options.agent ? 1 : 0) + (options.solution ? 1 : 0);
  if (subjects != 1 && !options.abandon) {
    return "say what to evaluate, with one of --predictions, --agent and --solution";
  }
  if (options.predicted_only && !options.predictions) {
    return "--predicted-only needs --predictions";
  }
  if (!options.agent && !(options.layers.empty() && options.env.empty())) {
    return "--layer and --env need --agent";
  }
  if (options.predictions == "-" && options.tasks.file == "-") {
    return "only one of the files can be standard input";
  }
  if (options.agent == "" || options.folder().empty()) {
    return "--agent and --out cannot be empty";
  }
  return nullptr;
}

// Reports what is odd in the file, and lists in `about` the predictions that fit no task.
Result<Predictions> read_predictions(const std::string& path, const std::set<std::string>& task_ids,
                                     json::object& about) {
  Predictions predictions;
  DSEC_CHECK(with_record_file(path, [&](std::string_view bytes) -> Result<> {
    DSEC_TRY(parsed, parse_predictions(bytes));
    predictions = std::move(parsed);
    return {};
  }));
  json::array unmatched;
  for (const auto& [id, prediction] : predictions.by_task) {
    if (!task_ids.contains(id)) {
      unmatched.emplace_back(id);
      predictions.warnings.push_back(cat("line ", prediction.line, ": no task is ", quote(id)));
    }
  }
  if (unmatched.size() == predictions.by_task.size()) {
    return fail(Code::invalid_request, path, " has a prediction for none of the tasks; ",
                predictions.warnings.back());
  }
  const size_t count = predictions.warnings.size();
  for (size_t index = 0; index < std::min(count, kMostWarningsShown); ++index) {
    notify(cat("warning: ", path, ": ", predictions.warnings[index]));
  }
  if (count > kMostWarningsShown) {
    notify(cat("warning: ", path, ": and ", count - kMostWarningsShown, " more"));
  }
  about["unmatched_predictions"] = std::move(unmatched);
  return predictions;
}

void give_prediction(Trial& trial, Prediction prediction, double timeout_s) {
  trial.kind = prediction.is_patch ? Trial::Kind::patch : Trial::Kind::command;
  trial.work = std::move(prediction.stage);
  if (!prediction.is_patch && !trial.work.command.empty()) {
    const double asked_s = real_at(trial.work.command, "timeout_s").value_or(timeout_s);
    trial.work.command["timeout_s"] = std::min(asked_s, timeout_s);
    trial.work.command.emplace("clock", "fair");
  }
}

void give_agent(Trial& trial, const std::string& command, json::object env, double timeout_s) {
  env["DSEC_TASK_ID"] = trial.task.id;
  trial.kind = Trial::Kind::agent;
  trial.work.command = {{"command", command},     {"stdin", trial.task.prompt},
                        {"env", std::move(env)},  {"login", trial.task.needs_login},
                        {"timeout_s", timeout_s}, {"clock", "fair"}};
}

Result<std::vector<Trial>> read_trials(const EvalOptions& options, json::object& about) {
  std::set<std::string> all_ids;
  DSEC_TRY(tasks, read_chosen_tasks(options.tasks, &all_ids));
  DSEC_TRY(predictions, options.predictions ? read_predictions(*options.predictions, all_ids, about)
                                            : Predictions());
  DSEC_TRY(env, parse_env(options.env));
  json::object sandbox;
  DSEC_CHECK(describe_network(options.network, sandbox));
  if (!options.layers.empty()) {
    sandbox["layers"] = json::array(options.layers.begin(), options.layers.end());
  }
  if (!is_utf8(cat(to_text(env), to_text(sandbox), options.agent.value_or("")))) {
    return fail(Code::invalid_request, "an argument is not UTF-8");
  }
  const double timeout_s = options.timeout_s.value_or(kUsualWorkSeconds);
  std::vector<Trial> trials;
  for (TaskSpec& task : tasks) {
    Trial trial{.task = std::move(task), .sandbox = sandbox};
    if (options.solution) {
      trial.kind = Trial::Kind::solution;
      trial.work = trial.task.solution;
    } else if (options.agent) {
      give_agent(trial, *options.agent, env, timeout_s);
    } else if (auto found = predictions.by_task.extract(trial.task.id)) {
      give_prediction(trial, std::move(found.mapped()), timeout_s);
    } else if (options.predicted_only) {
      continue;
    }
    trials.push_back(std::move(trial));
  }
  if (trials.empty()) {
    return fail(Code::invalid_request, "none of the chosen tasks has a prediction");
  }
  return trials;
}

EvalSettings settings_of_eval(const EvalOptions& options) {
  json::object subject{{"kind", options.solution ? "solution"
                                : options.agent  ? "agent"
                                                 : "predictions"}};
  if (!options.solution) {
    subject[options.agent ? "command" : "file"] =
        to_utf8(options.agent.value_or(options.predictions.value_or("")));
  }
  return {.folder = options.folder(),
          .about = {{"tasks_file", to_utf8(options.tasks.file)}, {"subject", std::move(subject)}},
          .jobs = static_cast<size_t>(options.jobs.value_or(4)),
          .retries = static_cast<uint64_t>(options.retries.value_or(2)),
          .retries_broken = options.retry_broken,
          .prints_json = options.json};
}

Result<int> evaluate_tasks(Arguments& arguments, const EvalOptions& options) {
  EvalSettings settings = settings_of_eval(options);
  auto trials = options.abandon ? std::vector<Trial>() : read_trials(options, settings.about);
  const auto journal =
      trials ? EvalJournal::open(settings.folder, !options.abandon) : Failure(trials.error());
  if (!journal) {
    notify(journal.error().message);
    return kBadUsage;
  }
  return with_server(arguments, [&](Api& api) {
    return options.abandon ? abandon_evaluation(api, **journal)
                           : run_evaluation(api, **journal, std::move(*trials), settings);
  })();
}

}  // namespace

Command eval_command(Arguments& to) {
  const auto options = std::make_shared<EvalOptions>();
  std::vector<Parameter> parameters = {
      {"TASKS", &options->tasks.file, "", "Tasks, or SWE-bench instances; - is standard input"},
      {"-p,--predictions", &options->predictions, "FILE", "Grade these patches or commands"},
      {"--agent", &options->agent, "COMMAND", "Run this in each task, with its prompt as input"},
      {"--solution", &options->solution, "", "Grade the tasks' reference solutions"},
      {"-o,--out", &options->out, "DIR", "For the report, logs and journal; default dsec-eval"},
      {"-j,--jobs", &options->jobs, "N", "How many tasks at once; default 4", {{1, 256}}},
      {"--retries", &options->retries, "N", "After a platform fault; default 2", {{0, 20}}},
      {"--retry-broken", &options->retry_broken, "", "Run tasks again that were found broken"},
      {"--predicted-only", &options->predicted_only, "", "Leave out tasks with no prediction"},
      {"--timeout",
       &options->timeout_s,
       "SECONDS",
       "For the agent, or a predicted command; default 1800",
       {{0.001, 30 * 86400}}},
      {"--layer", &options->layers, "NAME", "A layer that has the agent's program"},
      {"-e,--env", &options->env, "NAME[=VALUE]", "A variable for the agent"},
      {"--abandon", &options->abandon, "", "Only delete what an interrupted run has left"},
      {"--json", &options->json, "", "Print the report in place of its summary"},
  };
  for (const auto& more : {choice_parameters(options->tasks), rule_parameters(options->network),
                           secret_parameters(options->network)}) {
    parameters = joined(std::move(parameters), more);
  }
  return {"eval",
          "Grade predictions, an agent or the reference solutions on a file of tasks",
          std::move(parameters),
          [&to, options] { return evaluate_tasks(to, *options); },
          [options] { return misuse_of_eval(*options); },
          kCouldNotRun};
}

}  // namespace dsec::cli
