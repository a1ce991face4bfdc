// Starts a program that outlives the server: in other cgroups, another session, and not its child.
#pragma once

#include <span>

#include "os/fd.h"

namespace dsec {

// Where the program finds its end of the control socket.
constexpr int kDaemonControlFd = 3;

struct Daemon {
  int program;
  const char* const* argv;  // These two end in a null pointer.
  const char* const* env;
  int mount_namespace;
  std::span<const Fd> cgroups;  // Their cgroup.procs.
};

// Gives our end of a packet socket. The program's standard streams are /dev/null.
Result<Fd> start_daemon(const Daemon& daemon);

// For the program itself, before it has threads. Its errors then go to the file "log" in `folder`.
void prepare_daemon(const char* name, int folder, int oom_score_adj);

}  // namespace dsec
