// The grammar of the commands that act on sandboxes.
#include "cli/credentials.h"
#include "cli/grammar.h"

namespace dsec::cli {
namespace {

std::vector<Parameter> sandbox_parameters(SandboxOptions& to) {
  std::vector<Parameter> own = {
      {"IMAGE", &to.image, "", "NAME or NAME@DIGEST"},
      {"--layer", &to.layers, "NAME", "Stack a layer on the image; later ones go on top"},
      {"-m,--memory", &to.memory_limit_mb, "MB", "Hard limit on memory"},
      {"--memory-request", &to.memory_request_mb, "MB", "Memory that admission reserves"},
      {"--cpus", &to.cpu_cores_limit, "CORES", "Limit on CPU; may be a fraction"},
      {"--disk", &to.disk_limit_mb, "MB", "Limit on changed files"},
      {"--pids", &to.pids_limit, "COUNT", "Limit on processes and threads"},
      {"--ttl", &to.ttl_running_stop, "SECONDS", "Stop after this long idle; 0 is never"},
      {"--ttl-paused", &to.ttl_paused_stop, "SECONDS", "Stop after this long paused; 0 is never"},
      {"--lifetime", &to.lifetime_s, "SECONDS", "Stop after this long, busy or not; 0 is never"},
      {"--wait", &to.wait_s, "SECONDS", "How long to wait for room or for the image", {{0, 86400}}},
      {"-e,--env", &to.env, "NAME[=VALUE]", "Set a variable, or pass yours on"},
      {"-w,--workdir", &to.workdir, "DIR", "In place of the image's WORKDIR"},
      {"-u,--user", &to.user, "USER[:GROUP]", "In place of the image's USER"},
      {"--qos", &to.qos, "CLASS", "latency or batch"},
      {"--backend", &to.backend, "NAME", "container (default), microvm or fullvm"},
      {"--isolation", &to.isolation, "LEVEL",
       "process, kernel or machine: the cheapest backend that gives it"},
      {"--dax", &to.dax, "", "For a microVM: map the layers, and so share the host's page cache"},
      {"--firmware", &to.firmware, "NAME", "For a full VM: auto, bios or uefi"},
      {"--no-agent", &to.no_agent, "",
       "For a full VM: leave its disk as it is, and run no commands"},
      {"--canary", &to.canaries, "PATH", "A file or folder whose opening the audit reports"},
      {"--protected", &to.protect, "GLOB", "Paths whose every change the audit reports"},
      {"--editable", &to.editable, "GLOB", "Paths whose changes the audit leaves out"},
      {"--job", &to.job, "NAME", "The job that it belongs to"},
      {"-l,--label", &to.labels, "NAME=VALUE", "Add a label"},
      {"--node-label", &to.node_labels, "NAME=VALUE", "Only on a node with this label"},
  };
  return joined(std::move(own), network_parameters(to.network));
}

std::vector<Parameter> process_parameters(Arguments& to) {
  return {
      {"ID", &to.sandbox_id, "", "The sandbox"},
      {"-e,--env", &to.process.env, "NAME[=VALUE]", "Set a variable, or pass yours on"},
      {"-w,--workdir", &to.process.cwd, "DIR", "Start in this folder"},
      {"-u,--user", &to.process.user, "USER[:GROUP]", "Run as this user"},
  };
}

std::vector<Parameter> program_parameters(ProcessOptions& to) {
  return {
      {"--timeout", &to.timeout_s, "SECONDS", "Kill the command after this long"},
      {"-t,--tty", &to.terminal, "", "Give the command a terminal"},
  };
}

std::vector<Parameter> copy_parameters(CopyOptions& to) {
  return {
      {"SOURCE", &to.source, "", "A local path, ID:PATH, or - for standard input"},
      {"DESTINATION", &to.destination, "", "ID:PATH, a local path, or - for standard output"},
      {"-u,--user", &to.user, "USER[:GROUP]", "Act as this user in the sandbox"},
  };
}

std::vector<Parameter> list_parameters(ListOptions& to) {
  return {
      {"-a,--all", &to.all, "", "Stopped and lost ones too"},
      {"--state", &to.state, "STATE", "Only: running, paused, stopped or lost"},
      {"--job", &to.job, "NAME", "Only those of this job"},
      {"--key", &to.key, "KEY", "Only those with this key"},
      {"-l,--label", &to.labels, "NAME=VALUE", "Only those with this label"},
      {"-q,--quiet", &to.quiet, "", "Print ids alone"},
      {"--json", &to.json, "", "Print a JSON array", {}, "--quiet"},
  };
}

std::vector<Parameter> snapshot_parameters(SnapshotOptions& to) {
  return {
      {"ID", &to.sandbox_id, "", "The sandbox"},
      {"NAME", &to.name, "", "The name of the new image"},
      {"--exclude", &to.exclude, "GLOB", "Leave out changes to these absolute paths"},
      {"--keep-traces", &to.keep_traces, "", "Keep shell history and logs"},
      {"--replace", &to.replace, "", "Take the name from another image"},
  };
}

Result<int> print_environment(const Arguments& arguments) {
  DSEC_TRY(credentials, find_credentials(arguments.server.state_dir));
  DSEC_CHECK(env_command(credentials));
  return 0;
}

}  // namespace

std::vector<Command> sandbox_grammar(Arguments& to) {
  const auto open_shell = [&](Api& api) {
    to.process.terminal = true;
    return exec_command(api, to.sandbox_id, to.process);
  };
  return {
      {"run", "Run a command in a new sandbox: run IMAGE -- COMMAND...",
       joined(sandbox_parameters(to.sandbox), program_parameters(to.process)),
       with_server(to, [&](Api& api) { return run_command(api, to.sandbox, to.process); })},
      {"exec", "Run a command in a live sandbox: exec ID -- COMMAND...",
       joined(process_parameters(to), program_parameters(to.process)),
       with_server(to, [&](Api& api) { return exec_command(api, to.sandbox_id, to.process); })},
      {"shell", "Open a terminal in a live sandbox", process_parameters(to),
       with_server(to, open_shell)},
      {"create", "Make a sandbox and print its id",
       joined(sandbox_parameters(to.sandbox),
              {{"--key", &to.sandbox.key, "KEY", "Get or create: the same key gives the same one"},
               {"--durable", &to.sandbox.durable, "",
                "In a cluster: after its node is lost, the same key restores it"}}),
       as_client(to, [&](Api& api) { return create_command(api, to.sandbox); }),
       [&] { return to.sandbox.durable && !to.sandbox.key ? "--durable needs --key" : nullptr; }},
      {"cp", "Copy a file or folder into or out of a sandbox", copy_parameters(to.copy),
       as_client(to, [&](Api& api) { return cp_command(api, to.copy); })},
      {"ps", "List sandboxes", list_parameters(to.list),
       as_client(to, [&](Api& api) { return ps_command(api, to.list); })},
      {"rm",
       "Delete sandboxes",
       {{"ID", &to.remove.ids, "", "The sandboxes"},
        {"--job", &to.remove.job, "NAME", "Every sandbox of this job"}},
       as_client(to, [&](Api& api) { return rm_command(api, to.remove); })},
      {"snapshot", "Store a sandbox's files as a new image", snapshot_parameters(to.snapshot),
       as_client(to, [&](Api& api) { return snapshot_command(api, to.snapshot); })},
      {"env",
       "Print DSEC_URL and DSEC_API_KEY, for eval",
       {},
       [&] { return print_environment(to); }},
  };
}

}  // namespace dsec::cli
