#include "agent/runtime/shell_script.h"

namespace dsec::agent {
namespace {

// Under extdebug, a DEBUG trap that fails makes bash skip the next command. This one leaves every
// loop and skips every command, through any depth of functions, until the driver's own turn.
// It does not break at the head of a for loop, where bash would go on breaking until it exits.
constexpr std::string_view kSkipToEnd =
    R"(if [[ $BASH_COMMAND == *__dsec_end* ]]; then \builtin trap - DEBUG; )"
    R"(\builtin shopt -u extdebug; )"
    R"x(elif [[ $BASH_COMMAND == "for "* || $BASH_COMMAND == "(("* ]]; then ! \builtin :; )x"
    R"(else ! \builtin break 999; fi)";

// An unfinished "$(" leaves bash 5.2's stack of delimiters at a negative depth, and the next quote
// that it reads then corrupts its heap. This expands to nothing and forks nothing, but finding the
// end of its substitution resets the parser. It must be on the line that has the eval.
constexpr std::string_view kResetParser = "${__dsec_unset+$(:)}";

}  // namespace

// The backslash stops aliases, and the prefix stops functions of the same name.
std::string ShellScript::builtin(std::string_view name) const {
  return cat(is_bash_ ? "\\builtin " : "\\command ", name, " ");
}

std::string ShellScript::quoted(std::string_view text) const {
  std::string result = "'";
  for (const char letter : text) {
    if (letter == '\'') {
      result += "'\\''";
    } else if (letter == '\n' && is_bash_) {
      result += "'$'\\n''";  // On one line, so that error messages count the command's own lines.
    } else {
      result += letter;
    }
  }
  return result + "'";
}

std::string ShellScript::evaluation(const protocol::Program& program) const {
  std::string text = program.command;
  for (const std::string& argument : program.argv) {
    text += cat(quoted(argument), " ");
  }
  std::string line;
  for (const std::string_view entry : program.env) {
    const size_t value = entry.find('=') + 1;
    line += cat(entry.substr(0, value), quoted(entry.substr(value)), " ");
  }
  const std::string folder = cat("/proc/self/fd/", folder_fd());
  return cat(line, builtin("eval"), quoted(text), " >", folder, "/out 2>",
             program.merge_stderr ? "&1" : folder + "/err", " ", status_fd(), ">&- ", folder_fd(),
             "<&-");
}

std::string ShellScript::run(uint64_t serial, const protocol::Program& program, bool has_input,
                             uint8_t last_status) const {
  // "X && :" gives X's status without tripping errexit. Inside "builtin eval", unlike plain eval,
  // errexit stays in force all the same, so commands act as they would at a prompt.
  const std::string shield = cat(" && ", builtin(":"));

  std::string setup = cat("__dsec_status() { return \"$1\"; }; ");
  std::string body = cat("__dsec_status ", last_status, shield, "; ", evaluation(program));
  if (is_bash_) {
    const std::string abandon =
        cat(builtin("shopt"), "-s extdebug; ", builtin("trap"), quoted(kSkipToEnd), " DEBUG");
    setup += cat(builtin("trap"), quoted(abandon), " ", kAbandonSignal, "; ");
    body += shield;
  } else {
    setup += cat(builtin("trap"), "return ", kAbandonSignal, "; __dsec_run() { ", body, "; }; ");
    body = "__dsec_run";
  }
  if (!program.cwd.empty()) {
    setup += cat("__dsec_home=$PWD; ", builtin("cd"), quoted(program.cwd), shield, "; ");
  }
  const std::string input = has_input ? cat("/proc/self/fd/", folder_fd(), "/in") : "/dev/null";
  return cat(setup, "{ ", body, "; } <", input, "; ", end(serial, program));
}

std::string ShellScript::end(uint64_t serial, const protocol::Program& program) const {
  const std::string cleanup =
      program.cwd.empty() ? "" : cat(builtin("cd"), "\"$__dsec_home\" && ", builtin(":"), "\n");
  return cat(builtin("echo"), "\"", serial, " __dsec_end $?\"", is_bash_ ? kResetParser : "", " >&",
             status_fd(), "\n", cleanup);
}

}  // namespace dsec::agent
