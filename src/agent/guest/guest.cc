#include "agent/guest/guest.h"

#include <linux/random.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <csignal>
#include <ctime>

#include "agent/guest/control.h"
#include "agent/guest/interface.h"
#include "agent/guest/micro_machine.h"
#include "agent/protocol/relay.h"
#include "agent/protocol/startup.h"
#include "os/file.h"
#include "os/process.h"
#include "os/socket.h"

namespace dsec::agent {
namespace {

// The kernel learns of the port, and then of its name, some time after it has started.
Result<Fd> open_port() {
  for (const Deadline deadline = after(120s); Clock::now() < deadline; usleep(5000)) {
    const auto ports = open_directory(AT_FDCWD, "/sys/class/virtio-ports");
    const auto names = ports.and_then([](const Fd& fd) { return list_directory(fd.get()); });
    for (const std::string& port : names.value_or(std::vector<std::string>{})) {
      if (trim(read_file(ports->get(), port + "/name").value_or("")) == protocol::kGuestPort) {
        return open_at(AT_FDCWD, "/dev/" + port, O_RDWR | O_NONBLOCK);
      }
    }
  }
  return fail(Code::unsupported, "this machine has no serial port ", protocol::kGuestPort);
}

// A cgroup that passes controllers down may hold no process, so this one moves into a child.
Result<Fd> claim_cgroup() {
  DSEC_TRY(memberships, read_file(AT_FDCWD, "/proc/self/cgroup"));
  if (!memberships.starts_with("0::")) {
    return fail(Code::unsupported, "the agent needs a system that has only cgroup v2");
  }
  const auto path = trim(std::string_view(memberships).substr(3));
  DSEC_TRY(cgroup, open_directory(AT_FDCWD, cat("/sys/fs/cgroup", path)));
  DSEC_CHECK(make_directories(cgroup.get(), "agent", 0755));
  DSEC_CHECK(write_setting(cgroup.get(), "agent/cgroup.procs", "0"));
  DSEC_CHECK(write_setting(cgroup.get(), "cgroup.subtree_control", "+memory +pids +cpu"));
  // It keeps deadlines and drains output, so it goes before the work.
  DSEC_CHECK(write_setting(cgroup.get(), "agent/cpu.weight", "2000"));
  return std::move(cgroup);
}

// Clones of one template wake with the same random state, and the time at which it was saved.
void wake(std::string_view note, int random) {
  protocol::Wake request;
  if (!wire::decode_fields(note, request) || request.unix_ns == 0) {
    return;
  }
  constexpr uint64_t kBillion = 1'000'000'000;
  const timespec now{static_cast<time_t>(request.unix_ns / kBillion),
                     static_cast<long>(request.unix_ns % kBillion)};
  clock_settime(CLOCK_REALTIME, &now);
  struct {
    int bits;
    int size;
    char bytes[64];
  } entropy{};
  entropy.size = static_cast<int>(request.entropy.copy(entropy.bytes, sizeof entropy.bytes));
  entropy.bits = 4 * entropy.size;  // They are hex digits.
  ioctl(random, RNDADDENTROPY, &entropy);
  ioctl(random, RNDRESEEDCRNG);
}

Fd fork_control(const Guest& guest) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) {
    return {};
  }
  Fd ours(ends[0]);
  Fd theirs(ends[1]);
  if (fork() == 0) {
    const auto [low, high] = std::minmax({theirs.get(), guest.cgroup.get()});
    const int kept[] = {low, high};
    close_others(kept);
    serve_control(guest, std::move(theirs));
    _exit(0);
  }
  std::ignore = set_nonblocking(ours.get());
  return ours;
}

// A stream that holds the answer, and then ends.
Fd answer_with_result(const Result<>& result) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) < 0) {
    return {};
  }
  std::ignore = protocol::report(Fd(ends[1]).get(), result);
  return Fd(ends[0]);
}

Fd open_service(const Guest& guest, protocol::Service service, uint16_t port) {
  switch (service) {
    case protocol::Service::agent:
      return connect_to(kAgentSocket).value_or(Fd());
    case protocol::Service::control:
      return fork_control(guest);
    case protocol::Service::port:
      return dial_loopback(port);
    case protocol::Service::network:
      return answer_with_result(raise_interface(guest.kind));
  }
  return {};
}

}  // namespace

Result<> run_guest(GuestKind kind) {
  DSEC_CHECK(kind == GuestKind::micro ? start_micro_machine() : ok());
  // In a full VM these are ordinary processes, which a stray "pkill" would reach.
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, nullptr);
  std::signal(SIGCHLD, SIG_IGN);
  std::signal(SIGPIPE, SIG_IGN);
  DSEC_CHECK(make_directories(AT_FDCWD, "/run/dsec", 0700));
  DSEC_TRY(cgroup, claim_cgroup());
  const Guest guest{kind, std::move(cgroup)};
  DSEC_TRY(random, open_at(AT_FDCWD, "/dev/urandom", O_WRONLY));
  DSEC_TRY(in, open_port());
  DSEC_TRY(out, own_fd(fcntl(in.get(), F_DUPFD_CLOEXEC, 0), "dup"));

  bool owes_note = false;
  const auto connect = [&](protocol::Service service, uint16_t port) {
    return open_service(guest, service, port);
  };
  const auto on_note = [&](std::string_view note) {
    wake(note, random.get());
    owes_note = true;
  };
  DSEC_TRY(relay, protocol::Relay::make(std::move(in), std::move(out), {connect, on_note}));
  while (true) {
    DSEC_TRY(moved, relay.turn());
    if (std::exchange(owes_note, false)) {
      relay.send_note({});
    }
    if (pollfd waker{relay.waker(), POLLIN, 0}; !moved) {
      poll(&waker, 1, -1);
    }
  }
}

}  // namespace dsec::agent
