// The fields that commands and background processes have in common.
#pragma once

#include <cmath>

#include "api/v1/routes.h"

namespace dsec::api::v1 {

constexpr Range kTimeout{0.001, 30 * 86400};

inline uint64_t in_millis(double seconds) {
  return static_cast<uint64_t>(std::llround(seconds * 1000));
}

struct ProgramBody {
  protocol::Program program;
  std::optional<std::string> command;
  std::map<std::string, std::string> env;
  std::string step;

  Form with(Form more) {
    Form form = {
        {"command", &command, "Text for bash, or for sh if there is no bash.", {0, kMiB}},
        {"argv", &program.argv, "A program and its arguments, in place of command.", {1, kMiB}},
        {"login", &program.login, "Read the profile, as bash -l does."},
        {"merge_stderr", &program.merge_stderr, "Both streams in stdout."},
        {"env", &env, "For this command.", kEnvSize},
        {"cwd", &program.cwd, "For this command.", kPath},
        {"user", &program.user, "For this command.", kName},
        step_field(step),
    };
    std::ranges::move(more, std::back_inserter(form));
    return form;
  }

  Result<protocol::Program> take_program() {
    if (command.has_value() == !program.argv.empty()) {
      return fail(Code::invalid_request, "give either \"command\" or \"argv\"");
    }
    program.command = std::move(command).value_or("");
    program.env = as_entries(env);
    return std::move(program);
  }
};

}  // namespace dsec::api::v1
