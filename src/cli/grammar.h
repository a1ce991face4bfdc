// The command line as plain values. main.cc alone hands them to CLI11, which is slow to compile.
#pragma once

#include <functional>
#include <variant>

#include "cli/build_command.h"
#include "cli/commands.h"
#include "cli/device_commands.h"
#include "cli/server_commands.h"
#include "cli/store_check.h"

namespace dsec::cli {

constexpr int kFailed = 1;
constexpr int kBadUsage = 2;
// For commands whose exit code is a result, as in env(1) and timeout(1).
constexpr int kCouldNotRun = 125;

// Where parsing puts what it finds.
struct Arguments {
  ServeOptions server;
  SandboxOptions sandbox;
  ProcessOptions process;
  std::string sandbox_id;
  CopyOptions copy;
  ListOptions list;
  RemoveOptions remove;
  SnapshotOptions snapshot;
  LogOptions log;
  ReplayOptions replay;
  PauseOptions pause;
  ForkOptions fork;
  std::string job, checkpoint;
  std::optional<std::string> asked_node;
  std::vector<std::string> checkpoints;
  DeviceOptions device;
  ImportOptions import;
  BulkOptions bulk;
  BuildOptions build;
  ImageOptions images;
  GcOptions gc;
  StoreCheckOptions store_check;
};

struct Parameter {
  using Target =
      std::variant<bool*, std::string*, std::optional<std::string>*, std::optional<int64_t>*,
                   std::optional<double>*, std::vector<std::string>*>;
  struct Range {
    double least, most;
  };

  const char* names;  // "-m,--memory", or an operand's "IMAGE".
  Target target;      // A bool is a flag, a plain string is required, and a vector may repeat.
  const char* kind;   // What the help shows for its value.
  const char* help;
  std::optional<Range> range;
  const char* excludes = nullptr;  // An earlier option of the command.
};

// Gives the exit code.
using Action = std::function<Result<int>()>;

struct Command {
  std::string name;  // With its group in front: "image import".
  const char* help;
  std::vector<Parameter> parameters;
  Action action;  // Empty for a group, which comes before its commands.
  // What is wrong with a command line that parsed, or nullptr.
  std::function<const char*()> misuse;
  int failure_code = kFailed;
};

std::vector<Command> sandbox_grammar(Arguments& to);
std::vector<Command> rollout_grammar(Arguments& to);
std::vector<Command> audit_grammar(Arguments& to);
std::vector<Command> top_grammar(Arguments& to);
std::vector<Command> device_grammar(Arguments& to);
std::vector<Command> port_grammar(Arguments& to);
std::vector<Command> network_grammar(Arguments& to);
std::vector<Command> fncall_grammar(Arguments& to);
std::vector<Command> verify_grammar(Arguments& to);
std::vector<Command> task_grammar(Arguments& to);
std::vector<Command> image_grammar(Arguments& to);
std::vector<Command> node_grammar(Arguments& to);
std::vector<Command> project_grammar(Arguments& to);
std::vector<Command> key_grammar(Arguments& to);
std::vector<Command> server_grammar(Arguments& to);

// Actions that call the server. `as_client` exits with 0 unless `act` fails.
Action with_server(const Arguments& arguments, std::function<Result<int>(Api&)> run);
Action as_client(const Arguments& arguments, std::function<Result<>(Api&)> act);
// The same for a command with `node_option`.
Action as_client_of_node(const Arguments& arguments, std::function<Result<>(Api&)> act);

Parameter json_flag(Arguments& to);
Parameter node_option(Arguments& to);
std::vector<Parameter> rule_parameters(NetworkOptions& to);
std::vector<Parameter> secret_parameters(NetworkOptions& to);
std::vector<Parameter> network_parameters(NetworkOptions& to);  // Those two, and the rest.

std::vector<Parameter> joined(std::vector<Parameter> first, const std::vector<Parameter>& second);

}  // namespace dsec::cli
