#include "backend/container/working_set.h"

#include <sys/mman.h>
#include <sys/syscall.h>

#include <algorithm>
#include <ranges>

#include "os/file.h"
#include "os/process.h"

namespace dsec::container {
namespace {

constexpr size_t kMostProcesses = 64;
constexpr size_t kMostRuns = 4096;
constexpr uint64_t kLargestMapping = 4 * kGiB;  // A larger one is a reservation.
constexpr uint64_t kMostScanned = 16 * kGiB;
// The kernel may cut one read-ahead of a file to this.
constexpr uint64_t kLongestFileRun = 128 * kKiB;

struct Area {
  uint64_t start = 0;
  uint64_t end = 0;
  bool is_file = false;
};

// Lines are "START-END PERMISSIONS OFFSET DEVICE INODE PATH".
std::vector<Area> areas_in(std::string_view maps) {
  std::vector<Area> areas;
  for (const std::string_view line : split(maps, '\n')) {
    const auto fields = split(line, ' ');
    const auto ends = split(fields[0], '-');
    if (fields.size() >= 5 && ends.size() == 2 && fields[1].starts_with('r')) {
      areas.push_back({parse_number<uint64_t>(ends[0], 16).value_or(0),
                       parse_number<uint64_t>(ends[1], 16).value_or(0), fields[4] != "0"});
    }
  }
  return areas;
}

void add_runs(int pagemap, const Area& area, size_t most, std::vector<iovec>& runs) {
  static const auto page = static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
  constexpr uint64_t kPresent = 1ULL << 63;
  const uint64_t bridged_gap = 16 * page;
  std::vector<uint64_t> entries((area.end - area.start) / page);
  std::ignore = pread(pagemap, entries.data(), entries.size() * sizeof(uint64_t),
                      static_cast<off_t>(area.start / page * sizeof(uint64_t)));
  uint64_t first = 0;
  for (size_t index = 0; index < entries.size() && runs.size() < most; ++index) {
    const uint64_t at = area.start + index * page;
    if ((entries[index] & kPresent) == 0) {
      continue;
    }
    if (first == 0 || at > first + runs.back().iov_len + bridged_gap ||
        (area.is_file && at >= first + kLongestFileRun)) {
      first = at;
      runs.push_back({reinterpret_cast<void*>(at), 0});
    }
    runs.back().iov_len = at + page - first;
  }
}

}  // namespace

WorkingSet WorkingSet::of(int proc, const std::vector<pid_t>& pids) {
  WorkingSet set;
  size_t room = kMostRuns;
  uint64_t scanned = 0;
  for (const pid_t pid : pids | std::views::take(kMostProcesses)) {
    Process process{pid, start_time_of(proc, pid).value_or(0)};
    const Fd pagemap = open_at(proc, cat(pid, "/pagemap"), O_RDONLY).value_or(Fd());
    const std::string maps = read_file(proc, cat(pid, "/maps"), kMiB).value_or("");
    for (const Area& area : areas_in(maps)) {
      if (const uint64_t size = area.end - area.start;
          size <= kLargestMapping && scanned < kMostScanned) {
        scanned += size;
        add_runs(pagemap.get(), area, room, process.runs);
      }
    }
    room -= process.runs.size();
    if (!process.runs.empty()) {
      set.processes_.push_back(std::move(process));
    }
  }
  return set;
}

void WorkingSet::prefetch(int proc) const {
  constexpr size_t kRunsInACall = 64;  // A run that is no longer mapped ends its call.
  for (const Process& process : processes_) {
    const auto pidfd = open_pidfd(process.pid);
    if (!pidfd || start_time_of(proc, process.pid) != process.start_time) {
      continue;
    }
    for (size_t at = 0; at < process.runs.size(); at += kRunsInACall) {
      syscall(SYS_process_madvise, pidfd->get(), &process.runs[at],
              std::min(kRunsInACall, process.runs.size() - at), MADV_WILLNEED, 0);
    }
  }
}

}  // namespace dsec::container
