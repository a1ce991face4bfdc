#include "cli/interrupts.h"

#include <poll.h>
#include <sys/signalfd.h>

#include <csignal>

namespace dsec::cli {

Result<Fd> catch_signals(std::initializer_list<int> signals) {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : signals) {
    struct sigaction current{};
    sigaction(signal, nullptr, &current);
    if (current.sa_handler != SIG_IGN) {
      sigaddset(&set, signal);
    }
  }
  pthread_sigmask(SIG_BLOCK, &set, nullptr);
  return own_fd(signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK), "catch signals");
}

int take_signal(const Fd& signals) {
  signalfd_siginfo info{};
  return read(signals.get(), &info, sizeof info) > 0 ? static_cast<int>(info.ssi_signo) : 0;
}

Result<> pause_for(Duration duration, int interrupt) {
  pollfd watched{.fd = interrupt, .events = POLLIN};
  const auto millis = std::chrono::ceil<std::chrono::milliseconds>(std::max(duration, Duration()));
  if (poll(&watched, 1, static_cast<int>(millis.count())) > 0) {
    errno = ECANCELED;
    return fail_errno("wait");
  }
  return {};
}

bool wait_until_ready(int fd, short events, int interrupt) {
  pollfd watched[] = {{.fd = fd, .events = events}, {.fd = interrupt, .events = POLLIN}};
  return TEMP_FAILURE_RETRY(poll(watched, 2, -1)) > 0 && watched[1].revents == 0;
}

Result<int> exit_code_after(const Result<>& work, const Fd& signals) {
  if (!work && was_interrupted(work.error())) {
    return exit_code_for_signal(take_signal(signals));
  }
  DSEC_CHECK(work);
  return 0;
}

}  // namespace dsec::cli
