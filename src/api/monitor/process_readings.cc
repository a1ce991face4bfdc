#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "api/monitor/readings.h"
#include "base/units.h"
#include "os/counters.h"
#include "os/file.h"

namespace dsec::api::monitor {
namespace {

const int64_t kStartedAtMs = unix_millis();

double seconds_in(const timeval& time) {
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_usec) / 1e6;
}

}  // namespace

void read_process(Readings& readings) {
  readings.single("process_start_time_seconds", kStartedAtMs / 1000,
                  "When the server started, in Unix time.");
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  readings.single("process_cpu_seconds_total",
                  seconds_in(usage.ru_utime) + seconds_in(usage.ru_stime),
                  "The server's CPU time, without its sandboxes'.");

  const std::string status = read_file(AT_FDCWD, "/proc/self/status").value_or("");
  readings.single("process_resident_memory_bytes", counter_in(status, "VmRSS:").value_or(0) * kKiB,
                  "The server's resident memory.");
  readings.single("process_threads", counter_in(status, "Threads:").value_or(0),
                  "The server's threads.");

  // Before Linux 6.2 the folder's size is zero. To list it would hold up the loop on a full node,
  // so the size of the table stands in.
  struct stat folder{};
  stat("/proc/self/fd", &folder);
  readings.single("process_open_fds",
                  folder.st_size > 0 ? static_cast<uint64_t>(folder.st_size)
                                     : counter_in(status, "FDSize:").value_or(0),
                  "Open descriptors. Before Linux 6.2, an upper bound on them.");
  rlimit descriptors{};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  readings.single("process_max_fds", descriptors.rlim_cur, "The limit on open descriptors.");
}

}  // namespace dsec::api::monitor
