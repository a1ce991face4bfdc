#include "agent/runtime/child.h"

#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>

#include "agent/runtime/pipes.h"
#include "os/process.h"

namespace dsec::agent {
namespace {

using protocol::Outcome;

constexpr int kCannotRun = 126;
constexpr int kNotFound = 127;
constexpr uint8_t kKilled = 128 + SIGKILL;

Result<> wire_up(const Wiring& wiring, Fd& failure) {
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
  if (wiring.extra.empty()) {
    return {};
  }
  // The wanted numbers may be in use, so everything needed first moves above them.
  constexpr int kAbove = 256;
  failure.reset(fcntl(failure.get(), F_DUPFD_CLOEXEC, kAbove));
  std::vector<int> moved;
  for (const auto& [source, target] : wiring.extra) {
    moved.push_back(fcntl(source, F_DUPFD_CLOEXEC, kAbove));
  }
  for (size_t index = 0; index < moved.size(); ++index) {
    DSEC_SYS(dup2(moved[index], wiring.extra[index].second), "pass a descriptor");
  }
  return {};
}

Result<> prepare(const Workload& workload, const Launch& launch, const Wiring& wiring,
                 Fd& failure) {
  DSEC_CHECK(workload.confine());
  DSEC_SYS(fchdir(launch.directory.get()), "enter the working directory");
  DSEC_CHECK(wire_up(wiring, failure));
  std::vector<int> kept = {failure.get()};
  for (const auto& [source, target] : wiring.extra) {
    kept.push_back(target);
  }
  close_others(std::move(kept));
  // SIGXFSZ stays ignored, so that a write past the disk limit fails rather than kills.
  std::signal(SIGPIPE, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  return become(launch.user);
}

std::vector<char*> pointers_to(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) {
    pointers.push_back(const_cast<char*>(text.c_str()));
  }
  pointers.push_back(nullptr);
  return pointers;
}

[[noreturn]] void run_child(const Workload& workload, const Launch& launch, const Wiring& wiring,
                            Fd failure) {
  if (const auto prepared = prepare(workload, launch, wiring, failure); !prepared) {
    // A sandbox can be out of memory by its own doing, and that must not count as our fault.
    if (prepared.error().os_error != ENOMEM) {
      std::ignore = write_all(failure.get(), prepared.error().message);
    }
    _exit(kCannotRun);
  }
  auto argv = pointers_to(launch.argv);
  auto env = pointers_to(launch.env);
  environ = env.data();
  // Closed first, or the file's name or interpreter could be a /proc/self/fd link to it.
  failure.reset();
  execvp(launch.file.c_str(), argv.data());
  const int reason = errno;
  std::ignore = write_all(2, cat(launch.file, ": ", std::strerror(reason), "\n"));
  _exit(reason == ENOENT || reason == ENOTDIR ? kNotFound : kCannotRun);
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
    settled_ = after(2ms);
  }
  return Clock::now() >= std::min(settled_, give_up_);
}

// A true fork, not vfork: a sandbox could stop a vforked child, and the agent with it.
Result<Child> Child::start(Workload& workload, const Launch& launch, const Wiring& wiring) {
  DSEC_TRY(failure, make_stdio_pipe(true));
  DSEC_TRY(leaf, workload.take_leaf());
  auto pid = workload.fork_into(leaf);
  if (!pid) {
    workload.give_back(std::move(leaf));
    return Failure(pid.error());
  }
  if (*pid == 0) {
    run_child(workload, launch, wiring, std::move(failure.writer));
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
