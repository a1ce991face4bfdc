// The grammar of the commands for logs, pauses, forks and jobs.
#include <algorithm>

#include "cli/grammar.h"

namespace dsec::cli {
namespace {

Parameter sandbox_operand(Arguments& to) { return {"ID", &to.sandbox_id, "", "The sandbox"}; }

Parameter wait_option(std::optional<double>& to) {
  return {"--wait", &to, "SECONDS", "How long to wait for room", {{0, 86400}}};
}

Command show_log(Arguments& to) {
  LogOptions& log = to.log;
  return {"log",
          "Show or export what a sandbox has done",
          {{"ID", &log.sandbox_id, "", "The sandbox, which may have stopped"},
           {"--job", &log.job, "NAME", "Every sandbox of this job, oldest first"},
           {"--from", &log.from, "INDEX", "Start at this entry", {{0, 1e15}}, "--job"},
           {"--full", &log.full, "", "Cut nothing short"},
           {"--json", &log.json, "", "Export JSON Lines", {}, "--full"}},
          as_client(to, [&](Api& api) { return log_command(api, log); }),
          [&] {
            return log.sandbox_id.has_value() != log.job.has_value() ? nullptr
                                                                     : "give an ID, or --job";
          }};
}

Command replay_log(Arguments& to) {
  ReplayOptions& replay = to.replay;
  return {
      .name = "replay",
      .help = "Run a log again in a new sandbox, and show the first step that differs",
      .parameters = {{"SOURCE", &replay.source, "",
                      "A sandbox's id, a file from \"dsec log --json\", or - for standard input"},
                     {"--sandbox", &replay.sandbox_id, "ID", "Which one, if the file has several"},
                     {"--keep", &replay.keep, "", "Leave the new sandbox where the replay ends"},
                     {"--process-wait",
                      &replay.process_wait_s,
                      "SECONDS",
                      "The longest that a background process holds up later steps (default 600)",
                      {{0, 86400}}},
                     wait_option(replay.wait_s)},
      .action = with_server(to, [&](Api& api) { return replay_command(api, replay); }),
      .failure_code = kCouldNotRun};
}

std::vector<Parameter> pause_parameters(PauseOptions& to) {
  return {{"ID", &to.ids, "", "The sandboxes"},
          {"--job", &to.job, "NAME", "Every sandbox of this job"}};
}

std::function<const char*()> needs_sandboxes(const PauseOptions& options) {
  return [&] { return options.ids.empty() && !options.job ? "give IDs, or --job" : nullptr; };
}

Command fork_sandbox(Arguments& to) {
  return {"fork",
          "Copy a sandbox's files and log (and a VM's memory), and print the new ids",
          {sandbox_operand(to),
           {"-n,--count", &to.fork.count, "COUNT", "How many (default 1)", {{1, 256}}},
           {"--checkpoint", &to.fork.checkpoint, "NAME", "Copy it as it was then"},
           wait_option(to.fork.wait_s),
           json_flag(to)},
          as_client(to, [&](Api& api) {
            return fork_command(api, to.sandbox_id, to.fork, to.list.json);
          })};
}

Command remove_checkpoints(Arguments& to) {
  return {
      "checkpoint rm",
      "Delete checkpoints",
      {sandbox_operand(to), {"NAME", &to.checkpoints, "", "The checkpoints"}},
      as_client(
          to, [&](Api& api) { return checkpoint_rm_command(api, to.sandbox_id, to.checkpoints); }),
      [&] {
        const bool named = !to.checkpoints.empty() && std::ranges::count(to.checkpoints, "") == 0;
        return named ? nullptr : "NAME is required";
      }};
}

}  // namespace

std::vector<Command> rollout_grammar(Arguments& to) {
  const Parameter checkpoint{"NAME", &to.checkpoint, "", "The checkpoint"};
  Command replay = replay_log(to);
  replay.parameters = joined(replay.parameters, secret_parameters(to.replay.network));
  return {
      show_log(to),
      replay,
      {"pause", "Freeze sandboxes, and take back their memory",
       joined(pause_parameters(to.pause), {{"--wait-reclaim", &to.pause.wait_reclaim, "",
                                            "Wait for a job's memory too, and say how much"}}),
       as_client(to, [&](Api& api) { return pause_command(api, to.pause); }),
       needs_sandboxes(to.pause)},
      {"resume", "Let paused sandboxes go on", pause_parameters(to.pause),
       as_client(to, [&](Api& api) { return resume_command(api, to.pause); }),
       needs_sandboxes(to.pause)},
      fork_sandbox(to),
      {"checkpoint", "Keep a sandbox's files, to fork from or roll back to: create, ls, rm"},
      {"checkpoint create",
       "Keep a sandbox's files (and a VM's memory) under a name",
       {sandbox_operand(to), checkpoint},
       as_client(
           to,
           [&](Api& api) { return checkpoint_create_command(api, to.sandbox_id, to.checkpoint); })},
      {"checkpoint ls",
       "List a sandbox's checkpoints",
       {sandbox_operand(to), json_flag(to)},
       as_client(
           to, [&](Api& api) { return checkpoint_ls_command(api, to.sandbox_id, to.list.json); })},
      remove_checkpoints(to),
      {"rollback",
       "Put a checkpoint back. In a container, every process ends",
       {sandbox_operand(to), checkpoint},
       as_client(to,
                 [&](Api& api) { return rollback_command(api, to.sandbox_id, to.checkpoint); })},
      {"job",
       "Show a job's sandboxes, lease and model",
       {{"JOB", &to.job, "", "The job's name"}, json_flag(to)},
       as_client(to, [&](Api& api) { return job_command(api, to.job, to.list.json); })},
  };
}

}  // namespace dsec::cli
