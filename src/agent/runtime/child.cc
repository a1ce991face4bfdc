#include "agent/runtime/child.h"

#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>

#include "agent/builtins/builtins.h"
#include "agent/runtime/pipes.h"
#include "os/process.h"

namespace dsec::agent {
namespace {

using protocol::Outcome;

constexpr int kCannotRun = 126;
constexpr int kNotFound = 127;
constexpr uint8_t kKilled = 128 + SIGKILL;

Result<> wire_up(const Wiring& wiring) {
  DSEC_SYS(setsid(), "start a session");
  // The agent's own 0, 1 and 2 are /dev/null.
  int number = 0;
  for (const int source : {wiring.in, wiring.out, wiring.err}) {
    if (source >= 0) {
      DSEC_SYS(dup2(source, number), "pass a descriptor");
    }
    ++number;
  }
  if (wiring.terminal) {
    DSEC_SYS(ioctl(0, TIOCSCTTY, 0), "take the terminal");
  }
  return {};
}

// Leaves nothing of the agent's open, but for `failure`, which may get a new number.
Result<> keep_only_extras(const Wiring& wiring, int& failure) {
  if (wiring.first_extra == 0) {
    close_others({&failure, 1});
    return {};
  }
  // The wanted numbers may be in use, so everything needed first moves above them.
  const int above = wiring.first_extra + 2;
  failure = fcntl(failure, F_DUPFD_CLOEXEC, above);
  const int first = fcntl(wiring.extra[0], F_DUPFD_CLOEXEC, above);
  const int second = fcntl(wiring.extra[1], F_DUPFD_CLOEXEC, above);
  DSEC_SYS(dup2(first, wiring.first_extra), "pass a descriptor");
  DSEC_SYS(dup2(second, wiring.first_extra + 1), "pass a descriptor");
  const int kept[] = {wiring.first_extra, wiring.first_extra + 1, failure};
  close_others(kept);
  return {};
}

// As a shell would report it.
[[noreturn]] void give_up(std::string_view subject, int reason, int exit_code) {
  for (const std::string_view part : {subject, {": "}, {strerrordesc_np(reason)}, {"\n"}}) {
    std::ignore = write(2, part.data(), part.size());
  }
  _exit(exit_code);
}

Result<> prepare(const Workload& workload, const Launch& launch, const Wiring& wiring,
                 int& failure) {
  DSEC_CHECK(workload.confine());
  DSEC_CHECK(wire_up(wiring));
  if (fchdir(launch.directory.get()) < 0) {
    give_up("the working directory", errno, kCannotRun);
  }
  DSEC_CHECK(keep_only_extras(wiring, failure));
  // SIGXFSZ stays ignored, so that a write past the disk limit fails rather than kills.
  std::signal(SIGPIPE, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  return become(launch.user, workload.surroundings().owns_kernel);
}

// This may run in the agent's own memory, so only a failure of the platform allocates. A built-in
// program always has memory of its own.
[[noreturn]] void run_child(const Workload& workload, const Launch& launch, const Wiring& wiring,
                            int failure, char* const* argv) {
  if (const auto prepared = prepare(workload, launch, wiring, failure); !prepared) {
    // A sandbox can be out of memory by its own doing, and that must not count as our fault.
    if (prepared.error().os_error != ENOMEM) {
      std::ignore = write_all(failure, prepared.error().message);
    }
    _exit(kCannotRun);
  }
  close(failure);
  if (is_builtin(launch.file)) {
    _exit(run_builtin(launch.argv, launch.user.home));
  }
  execvp(launch.file.c_str(), argv);
  give_up(launch.file, errno, errno == ENOENT || errno == ENOTDIR ? kNotFound : kCannotRun);
}

}  // namespace

Ending ending_of_status(int wait_status) {
  if (WIFSIGNALED(wait_status)) {
    return {Outcome::signaled, static_cast<uint8_t>(128 + WTERMSIG(wait_status))};
  }
  return {Outcome::exited, static_cast<uint8_t>(WEXITSTATUS(wait_status))};
}

Ending blame_memory(Ending ending, uint64_t oom_kills) {
  if (ending.outcome != Outcome::timed_out && ending.exit_code == kKilled && oom_kills > 0) {
    ending.outcome = Outcome::out_of_memory;
  }
  return ending;
}

Result<Pipe> make_stdio_pipe(bool child_writes) {
  DSEC_TRY(pipe, make_pipe());
  const int ours = child_writes ? pipe.reader.get() : pipe.writer.get();
  DSEC_SYS(fchmod(ours, 0666), "open up a pipe");
  DSEC_SYS(fcntl(ours, F_SETFL, O_NONBLOCK), "set O_NONBLOCK");
  return std::move(pipe);
}

bool Clearance::reached(const Leaf& leaf) {
  // A process leaves its cgroup just before its parent hears of it.
  if (settled_ == kNever && !leaf.populated()) {
    settled_ = WorkClock::after(2ms);
  }
  return WorkClock::now() >= std::min(settled_, give_up_);
}

Result<Child> Child::start(Workload& workload, const Launch& launch, const Wiring& wiring) {
  DSEC_TRY(failure, make_stdio_pipe(true));
  DSEC_TRY(leaf, workload.take_leaf());
  auto argv = pointers_to(launch.argv);
  auto env = pointers_to(launch.env);
  // execvp looks for PATH in the environment that it passes on.
  char** const own_env = std::exchange(environ, env.data());
  const bool is_brief = !is_builtin(launch.file);
  auto pid = workload.start_in(leaf, is_brief, [&] {
    run_child(workload, launch, wiring, failure.writer.get(), argv.data());
  });
  environ = own_env;
  if (!pid) {
    workload.give_back(std::move(leaf));
    return Failure(pid.error());
  }
  Child child;
  child.pid_ = *pid;
  child.leaf_ = std::move(leaf);
  child.failure_ = std::move(failure.reader);
  return child;
}

bool Child::on_exit(pid_t pid, int status) {
  if (pid != pid_ || status_) {
    return false;
  }
  status_ = status;
  if (ending_of_status(status).exit_code == kKilled) {
    leaf_.spoil();
  }
  return true;
}

void Child::kill() {
  leaf_.kill();
  clearance_.emplace();
}

void Child::wait_on(Poller& poller) const {
  if (clearance_) {
    clearance_->wait_on(poller);
  }
}

std::optional<Result<Ending>> Child::ending() {
  if (clearance_ ? !clearance_->reached(leaf_) : !status_) {
    return std::nullopt;
  }
  const auto complaint = read_available(failure_);
  if (complaint && !complaint->empty()) {
    return fail(Code::internal, "could not start the command: ", *complaint);
  }
  return ending_of_status(status_.value_or(SIGKILL));
}

}  // namespace dsec::agent
