#include "agent/fncall/spare.h"

#include <sys/fsuid.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <csignal>

#include "agent/runtime/child.h"
#include "os/counters.h"
#include "os/process.h"

namespace dsec::agent {
namespace {

constexpr int kCannotRun = 126;
constexpr int kNotFound = 127;
constexpr int kExtraFd = 3;

struct Exec {
  std::string file;
  std::vector<std::string> argv;
  std::vector<std::string> env;
  DSEC_WIRE(file, argv, env)
};

Result<> become_root_program(const Bench& bench, const Spare& streams,
                             const std::vector<std::string>& argv, uint64_t capabilities,
                             int extra) {
  DSEC_CHECK(enter_bench(bench, streams));
  if (extra >= 0) {
    DSEC_SYS(dup2(extra, kExtraFd), "pass a descriptor");
    DSEC_SYS(fcntl(kExtraFd, F_SETFD, 0), "pass a descriptor");
  }
  DSEC_CHECK(bound_capabilities(capabilities));
  DSEC_CHECK(become(User{}));
  execve(argv[0].c_str(), pointers_to(argv).data(), pointers_to(bench.env).data());
  return fail_errno("run ", argv[0]);
}

[[noreturn]] void await_orders(const Bench& bench, const Spare& spare, int failure) {
  const auto entered =
      enter_bench(bench, spare).and_then([] { return become(User{kCaller, kCaller}); });
  if (!entered) {
    std::ignore = write_all(failure, entered.error().message);
    _exit(kCannotRun);
  }
  const int orders = spare.orders.theirs.get();
  close_others({&orders, 1});
  Exec exec;
  if (!wire::decode_fields(read_all(orders, 4 * kMiB).value_or(""), exec) || exec.argv.empty()) {
    _exit(kCannotRun);
  }
  execve(exec.file.c_str(), pointers_to(exec.argv).data(), pointers_to(exec.env).data());
  const int reason = errno;
  std::ignore = write_all(2, cat(exec.argv[0], ": ", std::strerror(reason), "\n"));
  _exit(reason == ENOENT ? kNotFound : kCannotRun);
}

bool is_program(const std::string& path) {
  struct stat status{};
  return faccessat(AT_FDCWD, path.c_str(), X_OK, AT_EACCESS) == 0 &&
         stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode);
}

std::vector<std::string> places_for(const std::string& name, const std::vector<std::string>& env) {
  if (name.find('/') != std::string::npos) {
    return {name};
  }
  std::vector<std::string> places;
  for (const std::string_view entry : env) {
    if (entry.starts_with("PATH=")) {
      for (const std::string_view folder : split(entry.substr(5), ':')) {
        places.push_back(cat(folder.empty() ? "." : folder, "/", name));
      }
    }
  }
  return places;
}

}  // namespace

Result<Spare> Spare::make() {
  DSEC_TRY(input, own_fd(memfd_create("stdin", MFD_CLOEXEC | MFD_ALLOW_SEALING), "make a memfd"));
  DSEC_TRY(out, make_stdio_pipe(true));
  DSEC_TRY(err, make_stdio_pipe(true));
  int ends[2];
  DSEC_SYS(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), "make a socket pair");
  SocketPair orders{Fd(ends[0]), Fd(ends[1])};
  return Spare{0, std::move(input), std::move(out), std::move(err), std::move(orders)};
}

void Spare::handed_over() {
  out.writer.reset();
  err.writer.reset();
  orders.theirs.reset();
}

Result<> enter_bench(const Bench& bench, const Spare& streams) {
  DSEC_CHECK(bench.workload.confine());
  // Solutions to contest problems recurse deeply. This is also each thread's address space.
  const uint64_t stack = std::min(bench.workload.surroundings().memory_bytes, kGiB);
  DSEC_CHECK(lower_limit(RLIMIT_STACK, stack, RLIM_INFINITY));
  DSEC_SYS(setsid(), "start a session");
  DSEC_SYS(dup2(streams.input.get(), 0) | dup2(streams.out.writer.get(), 1) |
               dup2(streams.err.writer.get(), 2),
           "pass a descriptor");
  std::signal(SIGPIPE, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  DSEC_SYS(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "give up privileges");
  return {};
}

Result<pid_t> start_as_root(Bench& bench, const Spare& streams,
                            const std::vector<std::string>& argv, uint64_t capabilities,
                            int extra) {
  return bench.workload.start_in(bench.leaf, false, [&] {
    const auto failed = become_root_program(bench, streams, argv, capabilities, extra);
    std::ignore = write_all(2, failed.error().message);
  });
}

std::optional<std::string> find_program(const std::string& name,
                                        const std::vector<std::string>& env) {
  const auto places = places_for(name, env);
  // With this, the kernel checks each folder on the way as it would for the call.
  setfsgid(kCaller);
  setfsuid(kCaller);
  const auto found = std::ranges::find_if(places, is_program);
  setfsuid(0);
  setfsgid(0);
  prctl(PR_SET_DUMPABLE, 0);  // A change of user sets it to fs.suid_dumpable.
  return found == places.end() ? std::nullopt : std::optional(*found);
}

uint64_t status_number(pid_t pid, std::string_view key) {
  std::string status = read_file(AT_FDCWD, cat("/proc/", pid, "/status")).value_or("");
  std::ranges::replace(status, '\t', ' ');
  return counter_in(status, key).value_or(0);
}

// A process's peak memory starts at that of its parent, and an exec keeps it. So this is forked
// while the worker holds nothing of any call.
Result<Spare> fork_spare(Bench& bench) {
  DSEC_TRY(spare, Spare::make());
  DSEC_TRY(failure, make_pipe());
  DSEC_TRY(pid, bench.workload.start_in(bench.leaf, false,
                                        [&] { await_orders(bench, spare, failure.writer.get()); }));
  spare.pid = pid;
  spare.handed_over();
  failure.writer.reset();
  DSEC_TRY(complaint, read_all(failure.reader.get(), 4 * kKiB));
  if (!complaint.empty()) {
    return fail(Code::internal, complaint);
  }
  return std::move(spare);
}

Result<std::string> exec_orders(const Bench& bench, const protocol::Call& call) {
  Exec exec{call.argv.at(0), call.argv, bench.env};
  for (const std::string& entry : call.env) {
    set_variable(exec.env, entry);
  }
  // What the code's own compilation should have made is the code's affair.
  if (!exec.file.starts_with("./")) {
    const auto found = find_program(exec.file, exec.env);
    if (!found) {
      return fail(Code::invalid_request, "the language needs ", quote(exec.file),
                  ", and the image has none that the user nobody can run; add a layer with it, ",
                  "or use another image");
    }
    exec.file = *found;
  }
  return wire::encode_fields(exec);
}

}  // namespace dsec::agent
