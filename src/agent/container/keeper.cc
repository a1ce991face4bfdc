#include "agent/container/keeper.h"

#include <sys/inotify.h>

#include "agent/container/empty_root.h"
#include "os/file.h"

namespace dsec::agent {
namespace {

Result<> make_namespace(const std::string& state_directory) {
  const Carried carried[] = {
      {.from = state_directory, .to = std::string(protocol::kKeptState), .recursive = true},
      {.from = "/dev", .to = "/dev"},  // For loop devices.
  };
  DSEC_CHECK(enter_empty_root(carried));
  DSEC_CHECK(make_directories(AT_FDCWD, std::string(protocol::kKeptLayers), 0755));
  // Made last: a server that finds it knows that the namespace is whole.
  return make_directories(AT_FDCWD, std::string(protocol::kKeptScratch), 0755);
}

}  // namespace

Result<> run_keeper(const protocol::Keep& request) {
  // The server does without it, if the user's instances are used up.
  dup2(inotify_init1(IN_NONBLOCK), protocol::kKeptInotifyFd);
  DSEC_CHECK(protocol::report(protocol::kControlFd, make_namespace(request.state_directory)));
  close(protocol::kControlFd);
  while (true) {
    pause();
  }
}

}  // namespace dsec::agent
