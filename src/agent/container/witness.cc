#include "agent/container/witness.h"

#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sys/ioctl.h>

#include <algorithm>

#include "agent/protocol/witnessed.h"
#include "os/file.h"

namespace dsec::agent {
namespace {

using protocol::kWitnessedCalls;
using protocol::WitnessedCall;

#if defined(__aarch64__)
constexpr uint32_t kOwnArchitecture = AUDIT_ARCH_AARCH64;
#else
constexpr uint32_t kOwnArchitecture = AUDIT_ARCH_X86_64;
#endif

// After this many in a second, answers are slow, so that a loop of calls cannot keep a CPU busy.
constexpr unsigned kMostAnswers = 2000;

sock_filter load_word(size_t offset) {
  return BPF_STMT(BPF_LD | BPF_W | BPF_ABS, static_cast<uint32_t>(offset));
}

// Built from its end, since a jump needs the length of what it skips.
void require_equal(std::vector<sock_filter>& rest, uint32_t value) {
  const sock_filter jump =
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, static_cast<uint8_t>(rest.size()));
  rest.insert(rest.begin(), jump);
}

std::vector<sock_filter> instructions_for(const WitnessedCall& call) {
  std::vector<sock_filter> code{BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF)};
  for (const protocol::ArgumentTest& test : call.tests) {
    if (test.mask != 0) {
      require_equal(code, test.value);
      const size_t offset = offsetof(seccomp_data, args) + test.argument * sizeof(uint64_t);
      code.insert(code.begin(),
                  {load_word(offset), BPF_STMT(BPF_ALU | BPF_AND | BPF_K, test.mask)});
    }
  }
  require_equal(code, call.number);
  code.insert(code.begin(), load_word(offsetof(seccomp_data, nr)));
  return code;
}

const WitnessedCall* call_in(const seccomp_data& data) {
  const auto holds = [&](const protocol::ArgumentTest& test) {
    return (data.args[test.argument] & test.mask) == test.value;
  };
  const auto* found = std::ranges::find_if(kWitnessedCalls, [&](const WitnessedCall& call) {
    return std::cmp_equal(call.number, data.nr) && std::ranges::all_of(call.tests, holds);
  });
  return found == std::end(kWitnessedCalls) ? nullptr : found;
}

// A command's cgroup is .../sandboxes/NAME/LEAF.
Result<std::string> container_of(uint32_t pid) {
  DSEC_TRY(cgroups, read_file(AT_FDCWD, cat("/proc/", pid, "/cgroup")));
  for (const std::string_view line : split(cgroups, '\n')) {
    const auto parts = split(line, '/');
    if (line.starts_with("0::") && parts.size() > 3 && parts[parts.size() - 3] == "sandboxes") {
      return std::string(parts[parts.size() - 2]);
    }
  }
  return fail(Code::not_found, "it is no command");
}

Result<> count_call(int listener, int live, const seccomp_notif& notice, size_t row) {
  DSEC_TRY(name, container_of(notice.pid));
  DSEC_SYS(ioctl(listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &notice.id), "the caller has gone");
  DSEC_TRY(file, open_at(live, cat(name, '/', protocol::kWitnessFile), O_RDWR | O_CREAT, 0600));
  protocol::WitnessedCount seen;
  const auto offset = static_cast<off_t>(row * sizeof seen);
  DSEC_SYS(pread(file.get(), &seen, sizeof seen, offset), "read a count");
  seen = {seen.count + 1, std::chrono::system_clock::now().time_since_epoch() / 1us};
  DSEC_SYS(pwrite(file.get(), &seen, sizeof seen, offset), "write a count");
  return {};
}

// The count is written first, so it is there by the time the command has ended.
void answer_call(int listener, int live) {
  seccomp_notif notice{};
  if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &notice) < 0) {
    return;
  }
  seccomp_notif_resp response{.id = notice.id, .error = -ENOSYS};
  if (const WitnessedCall* call = call_in(notice.data)) {
    std::ignore = count_call(listener, live, notice, static_cast<size_t>(call - kWitnessedCalls));
    response.error = -call->error;
    response.flags = call->error == 0 ? SECCOMP_USER_NOTIF_FLAG_CONTINUE : 0;
  }
  ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &response);
}

}  // namespace

std::string witness_instructions() {
  std::vector<sock_filter> code;
  for (const WitnessedCall& call : kWitnessedCalls) {
    std::ranges::copy(instructions_for(call), std::back_inserter(code));
  }
  static_assert(std::size(kWitnessedCalls) <= 28, "a jump skips at most 255 instructions");
  require_equal(code, kOwnArchitecture);
  code.insert(code.begin(), load_word(offsetof(seccomp_data, arch)));
  return {reinterpret_cast<const char*>(code.data()), code.size() * sizeof(sock_filter)};
}

Result<> run_witness() {
  DSEC_CHECK(protocol::report(protocol::kControlFd, ok()));
  DSEC_TRY(carried, protocol::receive_envelope(protocol::kControlFd, kNever));
  // The server may have died since, and the launcher's containers live on without it.
  std::signal(SIGPIPE, SIG_IGN);
  std::ignore = send_packet(protocol::kControlFd,
                            wire::encode(protocol::Spawned{static_cast<uint32_t>(getpid())}));
  close(protocol::kControlFd);
  if (carried.fds.size() != 2) {
    return fail(Code::internal, "a witness needs a listener and a folder");
  }
  pollfd listener{carried.fds[0].get(), POLLIN, 0};
  Deadline second_ends;
  for (unsigned answers = 0;; ++answers) {
    if (poll(&listener, 1, -1) < 0) {
      continue;
    }
    if ((listener.revents & POLLHUP) != 0) {
      return {};
    }
    if (Clock::now() >= second_ends) {
      second_ends = after(1s);
      answers = 0;
    }
    if (answers >= kMostAnswers) {
      usleep(1000);
    }
    answer_call(listener.fd, carried.fds[1].get());
  }
}

}  // namespace dsec::agent
