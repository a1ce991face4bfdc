#include "agent/container/jailer.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>

#include "agent/container/cable.h"
#include "agent/protocol/startup.h"
#include "agent/runtime/child.h"
#include "os/mount.h"
#include "os/process.h"

namespace dsec::agent {
namespace {

Result<> pass_on(const std::vector<Fd>& descriptors) {
  // The wanted numbers may be in use, so all first move above them.
  const int above = protocol::kFirstPassedFd + static_cast<int>(descriptors.size());
  std::vector<int> moved(descriptors.size());
  for (size_t index = 0; index < moved.size(); ++index) {
    moved[index] = fcntl(descriptors[index].get(), F_DUPFD_CLOEXEC, above);
  }
  int number = protocol::kFirstPassedFd;
  for (const int source : moved) {
    DSEC_SYS(dup2(source, number++), "pass a descriptor");
  }
  return {};
}

Result<> become_program(const Workload& workload, const std::vector<std::string>& argv,
                        const std::vector<Fd>& descriptors) {
  const Surroundings& surroundings = workload.surroundings();
  // Those inherited lie on the host's /dev.
  DSEC_TRY(null, open_at(AT_FDCWD, "/dev/null", O_RDWR));
  const int log = descriptors.at(protocol::kJailerLog).get();
  DSEC_SYS(dup2(null.get(), 0) | dup2(null.get(), 1) | dup2(log, 2), "dup");
  null.reset();
  DSEC_CHECK(workload.confine());
  DSEC_CHECK(pass_on(descriptors));
  for (const size_t index : {protocol::kCableListener, protocol::kCableEnd}) {
    close(protocol::kFirstPassedFd + static_cast<int>(index));
  }
  DSEC_CHECK(bound_capabilities(0));
  DSEC_CHECK(become(surroundings.first_user));
  DSEC_SYS(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "give up privileges");
  execve(argv.at(0).c_str(), pointers_to(argv).data(), pointers_to(surroundings.env).data());
  return fail_errno("run ", argv[0]);
}

}  // namespace

Result<> run_jailer(Surroundings surroundings, const std::vector<std::string>& argv,
                    std::vector<Fd> descriptors) {
  std::signal(SIGCHLD, SIG_DFL);
  std::signal(SIGXFSZ, SIG_IGN);
  // Nothing measures what it writes there.
  DSEC_TRY(root, open_directory(AT_FDCWD, "/"));
  DSEC_CHECK(restrict_mount(root.get(), MOUNT_ATTR_RDONLY));
  root.reset();
  Workload workload(surroundings);
  DSEC_TRY(leaf, workload.take_leaf());
  DSEC_TRY(pid, workload.start_in(leaf, false, [&] {
    std::ignore = write_all(2, become_program(workload, argv, descriptors).error().message);
  }));
  Cable cable(std::move(descriptors.at(protocol::kCableListener)),
              std::move(descriptors.at(protocol::kCableEnd)));
  // Whoever talks to the program must see its sockets close when it ends.
  descriptors.clear();
  DSEC_TRY(program, open_pidfd(pid));
  DSEC_CHECK(set_capabilities(0));
  while (cable.turn(program.get())) {
  }
  waitpid(pid, nullptr, 0);
  return {};
}

}  // namespace dsec::agent
