#include "cli/demo_command.h"

#include <unistd.h>

#include <filesystem>

#include "cli/credentials.h"
#include "os/process.h"

namespace dsec::cli {

std::vector<Command> demo_grammar(Arguments& /*to*/) {
  return {{"demo", "Run and score 64 rollouts on real code, on a server of its own"}};
}

Result<> become_demo(std::span<const std::string> flags) {
  std::error_code error;
  const std::filesystem::path binary = std::filesystem::read_symlink("/proc/self/exe", error);
  if (error) {
    return fail(Code::internal, "read /proc/self/exe: ", error.message());
  }
  const std::string launcher =
      binary.parent_path().parent_path() / "share/dsec/examples/demo/launch.py";
  if (access(launcher.c_str(), R_OK) != 0) {
    return fail(Code::not_found, "the demo is not installed beside this binary: ", launcher,
                " is missing; install the dsec package, or run \"make demo\" in a checkout");
  }

  const std::string chosen = environment_value("DSEC_PYTHON");
  std::vector<std::string> words = {chosen.empty() ? "python3" : chosen, launcher, binary};
  words.insert(words.end(), flags.begin(), flags.end());
  execvp(words[0].c_str(), pointers_to(words).data());
  const std::string cause = std::strerror(errno);
  return fail(Code::not_found, "the demo needs Python, and ", quote(words[0]),
              " does not run: ", cause, "; apt-get install python3-venv, or set DSEC_PYTHON");
}

}  // namespace dsec::cli
