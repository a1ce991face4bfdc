#include "cache/supervisor.h"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>

#include "base/crypto.h"
#include "base/log.h"
#include "cache/fuse_files.h"
#include "cache/worker.h"
#include "os/daemon.h"
#include "os/file.h"
#include "os/process.h"

namespace dsec::cache {
namespace {

Result<Fd> file_in_memory(const char* name, std::string_view bytes) {
  DSEC_TRY(file, own_fd(memfd_create(name, MFD_CLOEXEC), "make a file in memory"));
  DSEC_CHECK(write_all(file.get(), bytes));
  return std::move(file);
}

// Gives its wait status.
Result<int> run_one_worker(const Inheritance& inheritance) {
  const pid_t supervisor = getpid();
  const pid_t pid = fork();
  DSEC_SYS(pid, "start the cache's worker");
  if (pid == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() == supervisor) {
      log_warning("the cache cannot start: ", run_worker(inheritance).error().message);
    }
    _exit(1);
  }
  int status = 0;
  DSEC_SYS(TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)), "wait for the cache's worker");
  return status;
}

// A worker exits with 0 when the connection has gone. Giving up loses every sandbox of the node,
// so that takes half a minute of workers that fail at once.
Result<> keep_a_worker(Inheritance& inheritance, int device) {
  constexpr int kMostQuickFailures = 100;
  for (int quick_failures = 0; quick_failures < kMostQuickFailures;) {
    const auto clone = clone_fuse_device(device);
    const Deadline began = Clock::now();
    const auto status = clone.and_then([&](const Fd& cloned) {
      inheritance.fuse_device = cloned.get();
      return run_one_worker(inheritance);
    });
    if (status == 0) {
      return {};
    }
    log_warning("the cache's worker failed: ",
                status ? cat("wait status ", *status) : status.error().message);
    quick_failures = Clock::now() < began + 2s ? quick_failures + 1 : 0;
    // A request that kills each worker must fail in the end. Closing the clone fails them all, so
    // that comes after the failure is on record.
    const bool again = quick_failures > 1;
    const bool resent = !again && resend_fuse_requests(device);
    Pulse& pulse = inheritance.pulse;
    if (!resent || pulse.last_wait == Pulse::kNow) {
      pulse.last_failure = ticks(Clock::now());
      pulse.last_wait = pulse.last_failure.load();
    }
    std::this_thread::sleep_for(again ? 300ms : 0ms);
  }
  return fail(Code::internal, "its workers keep failing");
}

Result<> supervise(Fd& control) {
  DSEC_TRY(envelope, protocol::receive_envelope(control.get(), after(30s)));
  if (!wire::holds<Configure>(envelope.frame) || envelope.fds.size() != 1) {
    return fail(Code::invalid_request, "only \"dsec serve\" starts this process");
  }
  const int folder = envelope.fds[0].get();
  prepare_daemon("dsec-cache", folder, -1000);  // Every sandbox on the node depends on it.
  DSEC_TRY(mount, mount_fuse());
  DSEC_TRY(settings, file_in_memory("settings", envelope.frame.payload));
  DSEC_TRY(pulse_file, file_in_memory("pulse", std::string(4 * kKiB, '\0')));
  DSEC_TRY(pulse, Mapping::of(pulse_file.get(), sizeof(Pulse), PROT_READ | PROT_WRITE));
  DSEC_TRY(counts_file, file_in_memory("open counts", ""));
  DSEC_SYS(ftruncate(counts_file.get(), sizeof(OpenCounts)), "size a file in memory");
  DSEC_TRY(counts, Mapping::of(counts_file.get(), sizeof(OpenCounts), PROT_READ | PROT_WRITE));
  DSEC_TRY(self, open_pidfd(getpid()));
  unlinkat(folder, std::string(kSocket).c_str(), 0);
  DSEC_TRY(listener, listen_for_packets(cat("/proc/self/fd/", folder, '/', kSocket)));
  DSEC_CHECK(protocol::report(control.get(), {}));
  control.reset();

  Inheritance inheritance{.instance = random_hex(4),
                          .folder = folder,
                          .listener = listener.get(),
                          .settings = settings.get(),
                          .ready_fds = {mount.root.get(), pulse_file.get(), self.get()},
                          .pulse = *reinterpret_cast<Pulse*>(pulse.data()),
                          .open_counts = *reinterpret_cast<OpenCounts*>(counts.data())};
  return keep_a_worker(inheritance, mount.device.get());
}

}  // namespace

int run_supervisor() {
  Fd control(kDaemonControlFd);
  const auto ended = supervise(control);
  if (!ended) {
    std::ignore = protocol::report(control.get(), ended);
    log_warning("the cache has stopped: ", ended.error().message);
  }
  return 1;
}

}  // namespace dsec::cache
