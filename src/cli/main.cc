// Parses the command line by its grammar. The only file that includes CLI11.
#include <fcntl.h>

#include <CLI/CLI.hpp>
#include <cmath>

#include "cache/supervisor.h"
#include "cli/completion/completion.h"
#include "cli/demo_command.h"
#include "cli/display.h"
#include "cli/grammar.h"
#include "network/gateway/process.h"

namespace dsec::cli {
namespace {

CLI::Option* declare(CLI::App* app, const Parameter& parameter, bool& value) {
  return app->add_flag(parameter.names, value, parameter.help);
}

CLI::Option* declare(CLI::App* app, const Parameter& parameter, std::string& value) {
  return app->add_option(parameter.names, value, parameter.help)->required();
}

CLI::Option* declare(CLI::App* app, const Parameter& parameter, std::vector<std::string>& values) {
  const bool is_operand = parameter.names[0] != '-';
  return app->add_option(parameter.names, values, parameter.help)->allow_extra_args(is_operand);
}

// CLI11 2.1 would read an empty argument as an absent one.
template <class Value>
CLI::Option* declare(CLI::App* app, const Parameter& parameter, std::optional<Value>& value) {
  const auto store = [&value, names = parameter.names,
                      range = parameter.range](const Value& given) {
    if constexpr (std::is_arithmetic_v<Value>) {
      const auto number = static_cast<double>(given);
      // JSON cannot carry these, so the server could not say which field is wrong.
      if (!std::isfinite(number)) {
        throw CLI::ValidationError(names, "must be a finite number");
      }
      if (range && (number < range->least || number > range->most)) {
        throw CLI::ValidationError(names, cat("must be from ", range->least, " to ", range->most));
      }
    }
    value = given;
  };
  return app->add_option_function<Value>(parameter.names, store, parameter.help);
}

void add_parameter(CLI::App* app, const Parameter& parameter) {
  CLI::Option* option =
      std::visit([&](auto* value) { return declare(app, parameter, *value); }, parameter.target);
  option->type_name(parameter.kind);
  if (parameter.excludes != nullptr) {
    option->excludes(app->get_option(parameter.excludes));
  }
}

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", "dsec " DSEC_VERSION);
    app_.require_subcommand(0, 1);
    const Parameter state_dir{"--state-dir", &arguments_.server.state_dir, "DIR",
                              "The server's state directory (default /var/lib/dsec)"};
    for (const auto grammar :
         {sandbox_grammar, fncall_grammar, rollout_grammar, verify_grammar, task_grammar,
          audit_grammar, top_grammar, device_grammar, port_grammar, network_grammar, image_grammar,
          node_grammar, project_grammar, key_grammar, server_grammar, demo_grammar,
          completion_grammar}) {
      for (Command& command : grammar(arguments_)) {
        if (command.action) {
          command.parameters.insert(command.parameters.begin(), state_dir);
        }
        grammar_.push_back(std::move(command));
      }
    }
    for (const Command& command : grammar_) {
      add_command(command);
    }
  }

  int run(std::vector<std::string> words) {
    if (!words.empty() && (words[0] == "demo" || words[0] == kCompleteArgument)) {
      return run_unparsed(words[0], std::span(words).subspan(1));
    }
    const bool runs_program = !words.empty() && (words[0] == "run" || words[0] == "exec" ||
                                                 words[0] == "shell" || words[0] == "verify");
    // CLI11 never sees the program's own arguments, which it would take apart.
    const auto dashes = std::ranges::find(words, "--");
    if (runs_program && dashes != words.end()) {
      arguments_.process.argv.assign(dashes + 1, words.end());
      words.erase(dashes, words.end());
    }
    const std::string verb = runs_program ? words[0] : "";
    const bool lacks_program =
        runs_program && words[0] != "shell" && arguments_.process.argv.empty();
    try {
      std::ranges::reverse(words);
      app_.parse(words);
    } catch (const CLI::Success& help) {
      return app_.exit(help);
    } catch (const CLI::ParseError& error) {
      if (!lacks_program) {
        notify_misuse(error.what());
        return runs_program ? kCouldNotRun : kBadUsage;
      }
    }
    if (lacks_program) {
      notify(
          verb == "verify"
              ? "put the command after \"--\": dsec verify ID --keep PATH -- COMMAND"
              : "put the command after \"--\": dsec run IMAGE -- COMMAND, dsec exec ID -- COMMAND");
      return kCouldNotRun;
    }
    if (chosen() == &app_ || !commands_.at(chosen())->action) {
      std::cerr << app_.help();
      return kBadUsage;
    }
    const Command& command = *commands_.at(chosen());
    if (const char* misuse = command.misuse ? command.misuse() : nullptr) {
      notify_misuse(misuse);
      return kBadUsage;
    }
    const Result<int> exit_code = command.action();
    if (!exit_code) {
      notify(exit_code.error().message);
    }
    return exit_code.value_or(runs_program ? kCouldNotRun : command.failure_code);
  }

 private:
  int run_unparsed(const std::string& name, std::span<const std::string> rest) const {
    const Result<> done = name == "demo" ? become_demo(rest) : print_completions(grammar_, rest);
    if (!done) {
      notify(done.error().message);
    }
    return done ? 0 : kFailed;
  }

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

  void notify_misuse(std::string_view what) const {
    notify(cat(what, "; see \"dsec ", chosen_name(), "--help\""));
  }

  void add_command(const Command& command) {
    const auto words = split(command.name, ' ');
    CLI::App* parent = words.size() == 1 ? &app_ : app_.get_subcommand(std::string(words.front()));
    CLI::App* app = parent->add_subcommand(std::string(words.back()), command.help);
    for (const Parameter& parameter : command.parameters) {
      add_parameter(app, parameter);
    }
    commands_[app] = &command;
  }

  Arguments arguments_;
  std::vector<Command> grammar_;
  CLI::App app_{"Sandboxes for reinforcement learning", "dsec"};
  std::map<const CLI::App*, const Command*> commands_;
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
  if (argc == 2 && argv[1] == dsec::cache::kProcessArgument) {
    return dsec::cache::run_supervisor();
  }
  if (argc == 2 && argv[1] == dsec::network::kProcessArgument) {
    return dsec::network::run_gateway();
  }
  return dsec::cli::CommandLine().run({argv + 1, argv + argc});
}
