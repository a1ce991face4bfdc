// The command line's grammar. The only file that includes CLI11, which is slow to compile.
#include <fcntl.h>

#include <CLI/CLI.hpp>
#include <cmath>

#include "cli/api_client.h"
#include "cli/commands.h"
#include "cli/display.h"
#include "cli/server_commands.h"

namespace dsec::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kBadUsage = 2;
// For commands that pass on another program's exit code, as in env(1) and timeout(1).
constexpr int kCouldNotRun = 125;

// CLI11 2.1 would read an empty argument as an absent one.
template <class Value>
CLI::Option* option(CLI::App* app, const char* names, std::optional<Value>& value, const char* kind,
                    const char* help) {
  const auto store = [&value, names](const Value& given) {
    // JSON cannot carry these, so the server could not say which field is wrong.
    if constexpr (std::is_floating_point_v<Value>) {
      if (!std::isfinite(given)) {
        throw CLI::ValidationError(names, "must be a finite number");
      }
    }
    value = given;
  };
  return app->add_option_function<Value>(names, store, help)->type_name(kind);
}

void repeated(CLI::App* app, const char* names, std::vector<std::string>& values, const char* kind,
              const char* help) {
  app->add_option(names, values, help)->type_name(kind)->allow_extra_args(false);
}

void operand(CLI::App* app, const char* name, std::string& value, const char* help) {
  app->add_option(name, value, help)->required()->type_name("");
}

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", "dsec " DSEC_VERSION);
    app_.require_subcommand(0, 1);
    add_process_commands();
    add_sandbox_commands();
    add_image_commands();
    add_server_commands();
  }

  int run(std::vector<std::string> words) {
    const bool runs_program =
        !words.empty() && (words[0] == "run" || words[0] == "exec" || words[0] == "shell");
    // CLI11 never sees the program's own arguments, which it would take apart.
    const auto dashes = std::ranges::find(words, "--");
    if (runs_program && dashes != words.end()) {
      process_.argv.assign(dashes + 1, words.end());
      words.erase(dashes, words.end());
    }
    const bool lacks_program = runs_program && words[0] != "shell" && process_.argv.empty();
    try {
      std::ranges::reverse(words);
      app_.parse(words);
    } catch (const CLI::Success& help) {
      return app_.exit(help);
    } catch (const CLI::ParseError& error) {
      if (!lacks_program) {
        notify(cat(error.what(), "; see \"dsec ", chosen_name(), "--help\""));
        return runs_program ? kCouldNotRun : kBadUsage;
      }
    }
    if (lacks_program) {
      notify("put the command after \"--\": dsec run IMAGE -- COMMAND, dsec exec ID -- COMMAND");
      return kCouldNotRun;
    }
    const auto action = actions_.find(chosen());
    if (action == actions_.end()) {
      std::cerr << app_.help();
      return kBadUsage;
    }
    const Result<int> exit_code = action->second();
    if (!exit_code) {
      notify(exit_code.error().message);
    }
    return exit_code.value_or(runs_program ? kCouldNotRun : kFailed);
  }

 private:
  using Action = std::function<Result<int>()>;

  const CLI::App* chosen() const {
    const CLI::App* command = &app_;
    while (!command->get_subcommands().empty()) {
      command = command->get_subcommands().front();
    }
    return command;
  }

  // With a space after each word.
  std::string chosen_name() const {
    std::string name;
    for (const CLI::App* command = chosen(); command != &app_; command = command->get_parent()) {
      name.insert(0, command->get_name() + ' ');
    }
    return name;
  }

  CLI::App* add(CLI::App* parent, const char* name, const char* help, Action action) {
    CLI::App* command = parent->add_subcommand(name, help);
    option(command, "--state-dir", server_.state_dir, "DIR",
           "The server's state directory (default /var/lib/dsec)");
    actions_[command] = std::move(action);
    return command;
  }

  CLI::App* add_runner(const char* name, const char* help, std::function<Result<int>(Api&)> run) {
    return add(&app_, name, help, [this, run = std::move(run)]() -> Result<int> {
      DSEC_TRY(api, connect());
      return run(api);
    });
  }

  CLI::App* add_client(CLI::App* parent, const char* name, const char* help,
                       std::function<Result<>(Api&)> act) {
    return add(parent, name, help, [this, act = std::move(act)]() -> Result<int> {
      DSEC_TRY(api, connect());
      DSEC_CHECK(act(api));
      return 0;
    });
  }

  Result<Api> connect() const {
    DSEC_TRY(credentials, find_credentials(server_.state_dir));
    return Api::connect(std::move(credentials));
  }

  void add_sandbox_flags(CLI::App* app) {
    SandboxOptions& to = sandbox_;
    operand(app, "IMAGE", to.image, "NAME or NAME@DIGEST");
    option(app, "-m,--memory", to.memory_limit_mb, "MB", "Hard limit on memory");
    option(app, "--memory-request", to.memory_request_mb, "MB", "Memory that admission reserves");
    option(app, "--cpus", to.cpu_cores_limit, "CORES", "Limit on CPU; may be a fraction");
    option(app, "--disk", to.disk_limit_mb, "MB", "Limit on changed files");
    option(app, "--pids", to.pids_limit, "COUNT", "Limit on processes and threads");
    option(app, "--ttl", to.ttl_running_stop, "SECONDS", "Stop after this long idle; 0 is never");
    option(app, "--wait", to.wait_s, "SECONDS", "How long to wait for room or for the image")
        ->check(CLI::Range(0.0, 86400.0).description(""));
    repeated(app, "-e,--env", to.env, "NAME[=VALUE]", "Set a variable, or pass yours on");
    option(app, "-w,--workdir", to.workdir, "DIR", "In place of the image's WORKDIR");
    option(app, "-u,--user", to.user, "USER[:GROUP]", "In place of the image's USER");
    repeated(app, "--network", to.network_rules, "NAME=BOOL", "A network rule");
    option(app, "--qos", to.qos, "CLASS", "latency or batch");
    option(app, "--backend", to.backend, "NAME", "container");
    option(app, "--job", to.job, "NAME", "The job that it belongs to");
    repeated(app, "-l,--label", to.labels, "NAME=VALUE", "Add a label");
  }

  void add_process_flags(CLI::App* app) {
    operand(app, "ID", sandbox_id_, "The sandbox");
    repeated(app, "-e,--env", process_.env, "NAME[=VALUE]", "Set a variable, or pass yours on");
    option(app, "-w,--workdir", process_.cwd, "DIR", "Start in this folder");
    option(app, "-u,--user", process_.user, "USER[:GROUP]", "Run as this user");
  }

  void add_process_commands() {
    CLI::App* run = add_runner("run", "Run a command in a new sandbox: run IMAGE -- COMMAND...",
                               [this](Api& api) { return run_command(api, sandbox_, process_); });
    add_sandbox_flags(run);
    CLI::App* exec =
        add_runner("exec", "Run a command in a live sandbox: exec ID -- COMMAND...",
                   [this](Api& api) { return exec_command(api, sandbox_id_, process_); });
    add_process_flags(exec);
    for (CLI::App* app : {run, exec}) {
      option(app, "--timeout", process_.timeout_s, "SECONDS", "Kill the command after this long");
      app->add_flag("-t,--tty", process_.terminal, "Give the command a terminal");
    }
    add_process_flags(add_runner("shell", "Open a terminal in a live sandbox", [this](Api& api) {
      process_.terminal = true;
      return exec_command(api, sandbox_id_, process_);
    }));
  }

  void add_sandbox_commands() {
    CLI::App* create = add_client(&app_, "create", "Make a sandbox and print its id",
                                  [this](Api& api) { return create_command(api, sandbox_); });
    add_sandbox_flags(create);
    option(create, "--key", sandbox_.key, "KEY", "Get or create: the same key gives the same one");

    CLI::App* cp = add_client(&app_, "cp", "Copy a file or folder into or out of a sandbox",
                              [this](Api& api) { return cp_command(api, copy_); });
    operand(cp, "SOURCE", copy_.source, "A local path, ID:PATH, or - for standard input");
    operand(cp, "DESTINATION", copy_.destination,
            "ID:PATH, a local path, or - for standard output");
    option(cp, "-u,--user", copy_.user, "USER[:GROUP]", "Act as this user in the sandbox");

    CLI::App* ps = add_client(&app_, "ps", "List sandboxes",
                              [this](Api& api) { return ps_command(api, list_); });
    ps->add_flag("-a,--all", list_.all, "Stopped and lost ones too");
    option(ps, "--state", list_.state, "STATE", "Only those in this state");
    option(ps, "--job", list_.job, "NAME", "Only those of this job");
    option(ps, "--key", list_.key, "KEY", "Only those with this key");
    repeated(ps, "-l,--label", list_.labels, "NAME=VALUE", "Only those with this label");
    CLI::Option* quiet = ps->add_flag("-q,--quiet", list_.quiet, "Print ids alone");
    ps->add_flag("--json", list_.json, "Print a JSON array")->excludes(quiet);

    CLI::App* rm = add_client(&app_, "rm", "Delete sandboxes",
                              [this](Api& api) { return rm_command(api, remove_); });
    rm->add_option("ID", remove_.ids, "The sandboxes")->type_name("");
    option(rm, "--job", remove_.job, "NAME", "Every sandbox of this job");

    add(&app_, "env", "Print DSEC_URL and DSEC_API_KEY, for eval", [this]() -> Result<int> {
      DSEC_TRY(credentials, find_credentials(server_.state_dir));
      DSEC_CHECK(env_command(credentials));
      return 0;
    });
  }

  void add_image_commands() {
    CLI::App* image = app_.add_subcommand("image", "Import, list and remove images");
    CLI::App* import = add_client(image, "import", "Store an image under a name",
                                  [this](Api& api) { return image_import_command(api, import_); });
    operand(import, "SOURCE", import_.source,
            "docker://REF, oci:DIR, oci-archive:FILE, docker-archive:FILE, docker-daemon:REF, "
            "a root file system's tar, or a folder");
    operand(import, "NAME", import_.name, "The name to store it under");
    import->add_flag("--replace", import_.replace, "Take the name from another image");
    CLI::Option* creds = option(import, "--creds", import_.creds, "USER:PASS", "A registry login");
    option(import, "--authfile", import_.authfile, "FILE", "A containers-auth.json with the login")
        ->excludes(creds);
    import->add_flag("--tls-verify", import_.tls_verify,
                     "--tls-verify=false allows plain HTTP and any certificate");

    add_client(image, "ls", "List images", [this](Api& api) {
      return image_ls_command(api, list_.json);
    })->add_flag("--json", list_.json, "Print a JSON array");

    CLI::App* rm = add_client(image, "rm", "Forget images' names",
                              [this](Api& api) { return image_rm_command(api, image_names_); });
    rm->add_option("NAME", image_names_, "The images")->required()->type_name("");
  }

  void add_server_commands() {
    CLI::App* serve_app =
        add(&app_, "serve", "Run the server, in the foreground", [this] { return serve(server_); });
    option(serve_app, "--listen", server_.listen, "HOST:PORT",
           "Default 127.0.0.1:7420; port 0 picks a free one");
    option(serve_app, "--node", server_.node, "NAME", "This node's name (default: the host name)");
    option(serve_app, "--store", server_.store, "DIR|s3://BUCKET/PREFIX",
           "Keep images in a store that other servers can share");
    CLI::App* down_app =
        add(&app_, "down", "End the server and every sandbox", [this] { return down(server_); });
    CLI::App* doctor_app = add(&app_, "doctor", "Check what this machine supports",
                               [this] { return doctor(server_); });
    for (CLI::App* app : {serve_app, down_app, doctor_app}) {
      option(app, "--config", server_.config, "FILE", "A TOML config file");
    }
  }

  CLI::App app_{"Sandboxes for reinforcement learning", "dsec"};
  std::map<const CLI::App*, Action> actions_;

  ServeOptions server_;
  SandboxOptions sandbox_;
  ProcessOptions process_;
  std::string sandbox_id_;
  CopyOptions copy_;
  ListOptions list_;
  RemoveOptions remove_;
  ImportOptions import_;
  std::vector<std::string> image_names_;
};

// Otherwise the first socket would take a closed stream's number, and get what was meant for it.
void fill_closed_streams() {
  for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; ++stream) {
    if (fcntl(stream, F_GETFD) < 0) {
      open("/dev/null", O_RDWR);
    }
  }
}

}  // namespace
}  // namespace dsec::cli

int main(int argc, char** argv) {
  dsec::cli::fill_closed_streams();
  return dsec::cli::CommandLine().run({argv + 1, argv + argc});
}
