// dsec run, exec and shell.
#include <csignal>

#include "cli/attachment.h"
#include "cli/creation.h"
#include "cli/display.h"
#include "cli/interrupts.h"

namespace dsec::cli {

Result<int> exec_command(Api& api, const std::string& id, const ProcessOptions& process) {
  // A reader that leaves, such as `head`, must not end this program before it has cleaned up.
  std::signal(SIGPIPE, SIG_IGN);
  return run_attached(api, id, process);
}

Result<int> run_command(Api& api, const SandboxOptions& sandbox, const ProcessOptions& process) {
  std::signal(SIGPIPE, SIG_IGN);
  DSEC_TRY(signals, catch_signals({SIGHUP, SIGINT, SIGQUIT, SIGTERM}));
  SandboxOptions keyed = sandbox;
  keyed.key = unique_name();
  Api interruptible = api.another(signals.get());
  const auto id = create_sandbox(interruptible, keyed);
  interruptible.hang_up();
  if (!id && was_interrupted(id.error())) {
    DSEC_CHECK(undo_create(api, keyed));
    return exit_code_for_signal(take_signal(signals));
  }
  DSEC_CHECK(id);

  auto exit_code = run_attached(api, *id, process);
  if (const auto deleted = api.call({"DELETE", {"sandboxes", *id}}); !deleted) {
    notify(cat("the sandbox is left behind (", deleted.error().message, "); run \"dsec rm ", *id,
               "\" later"));
  }
  return exit_code;
}

}  // namespace dsec::cli
