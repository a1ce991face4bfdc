// dsec down: ends a state directory's server and all its sandboxes.
#include <csignal>
#include <cstdio>

#include "cli/config.h"
#include "cli/server_lock.h"
#include "os/process.h"

namespace dsec::cli {
namespace {

Result<> end_server(ServerLock& lock) {
  for (const int signal : {SIGTERM, SIGKILL, SIGKILL}) {
    const pid_t pid = lock.holder();
    // Asking again, once the process is pinned, rules out a reused pid.
    if (const auto pidfd = open_pidfd(pid); pidfd && lock.holder() == pid) {
      signal_pidfd(pidfd->get(), signal);
      wait_for_exit(pidfd->get(), 10s);
    }
    if (lock.try_take()) {
      return {};
    }
  }
  return fail(Code::internal, "the server (pid ", lock.holder(), ") will not end");
}

Result<> shut_down(const ServeOptions& options) {
  DSEC_TRY(config, load_config(options));
  const std::string& directory = config.node.state_directory;
  if (geteuid() != 0) {
    return fail(Code::forbidden, "ending sandboxes needs root; use sudo");
  }
  if (access((directory + "/server.lock").c_str(), F_OK) < 0) {
    std::printf("No server has used %s.\n", directory.c_str());
    return {};
  }
  DSEC_TRY(lock, ServerLock::open(directory));
  DSEC_CHECK(end_server(lock));
  unlink((directory + "/client.json").c_str());
  // A damaged database must not keep processes and mounts alive.
  const auto count = Node::record_shutdown(directory);
  DSEC_CHECK(shut_down_containers(config.container));
  DSEC_CHECK(remove_vms(directory));
  DSEC_CHECK(count);
  std::printf("Down. Sandboxes ended: %zu.\n", *count);
  return {};
}

}  // namespace

int down(const ServeOptions& options) { return report_failure(shut_down(options)); }

}  // namespace dsec::cli
