#include "backend/container/tracing.h"

#include <sys/inotify.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>

#include <algorithm>

#include "agent/protocol/witnessed.h"
#include "backend/traces.h"
#include "base/crypto.h"
#include "os/file.h"
#include "os/process.h"

namespace dsec::container {
namespace {

Result<FileWatcher> take_from_keeper(const Host& host, pid_t keeper) {
  DSEC_TRY(pidfd, open_pidfd(keeper));
  DSEC_TRY(started, start_time_of(host.proc.get(), keeper));
  DSEC_TRY(inotify, own_fd(syscall(SYS_pidfd_getfd, pidfd.get(), protocol::kKeptInotifyFd, 0),
                           "take the keeper's inotify instance"));
  return FileWatcher{std::move(inotify), cat(keeper, ' ', started)};
}

void read_network(int network, Traces& traces) {
  const std::string snmp = read_file(network, "snmp").value_or("");
  if (snmp.empty()) {
    return;
  }
  traces.unrouted = snmp_counter(snmp, "Ip:", "OutNoRoutes");
  traces.refused =
      snmp_counter(snmp, "Tcp:", "AttemptFails") + snmp_counter(snmp, "Udp:", "NoPorts");
  traces.connections = snmp_counter(snmp, "Tcp:", "ActiveOpens");
}

void read_denied_calls(const std::string& bytes, Traces& traces) {
  protocol::WitnessedCount seen;
  const size_t rows = std::min(bytes.size() / sizeof seen, std::size(protocol::kWitnessedCalls));
  traces.denied_calls.resize(rows);
  traces.denied_last_at_us.resize(rows);
  for (size_t row = 0; row < rows; ++row) {
    std::memcpy(&seen, bytes.data() + row * sizeof seen, sizeof seen);
    traces.denied_calls[row] = seen.count;
    traces.denied_last_at_us[row] = static_cast<uint64_t>(seen.last_at_us);
  }
}

}  // namespace

uint64_t snmp_counter(std::string_view text, std::string_view group, std::string_view name) {
  std::optional<size_t> column;
  for (const std::string_view line : split(text, '\n')) {
    if (!line.starts_with(group)) {
      continue;
    }
    const auto words = split(line, ' ');
    if (column) {
      return *column < words.size() ? parse_number<uint64_t>(words[*column]).value_or(0) : 0;
    }
    column = std::ranges::find(words, name) - words.begin();
  }
  return 0;
}

bool Witness::has_died(const Host& host) const {
  const auto started = pid > 0 ? start_time_of(host.proc.get(), pid) : start_time;
  // Running out of descriptors says nothing about it.
  return started ? *started != start_time
                 : started.error().os_error != EMFILE && started.error().os_error != ENFILE;
}

Result<Witness> start_witness(const Host& host, const AgentBinary& agent, int launcher) {
  DSEC_TRY(carried, protocol::receive_envelope(launcher, after(30s)));
  if (carried.fds.empty()) {
    return Witness();
  }
  DSEC_TRY(membership, host.cgroups.open_membership(kHelpersCgroup));
  DSEC_TRY(witness, agent.start(membership, wire::encode(protocol::Witness{})));
  DSEC_CHECK(send_packet(witness.get(), wire::encode(protocol::Carry{}),
                         {carried.fds[0].get(), host.live.get()}));
  DSEC_TRY(answer, protocol::receive_envelope(witness.get(), after(30s)));
  DSEC_TRY(spawned, protocol::decode_answer<protocol::Spawned>(answer.frame));
  DSEC_TRY(started, start_time_of(host.proc.get(), static_cast<pid_t>(spawned.pid)));
  return Witness{static_cast<pid_t>(spawned.pid), started};
}

Result<FileWatcher> borrow_file_watcher(const Host& host) {
  for (const pid_t keeper : host.cgroups.members(kKeeperCgroup)) {
    if (auto taken = take_from_keeper(host, keeper)) {
      return taken;
    }
  }
  DSEC_TRY(inotify, own_fd(inotify_init1(IN_NONBLOCK | IN_CLOEXEC),
                           "make an inotify instance (see fs.inotify.max_user_instances)"));
  return FileWatcher{std::move(inotify), random_hex(8)};
}

Result<Fd> Container::open_upper() const {
  return open_directory(host_.live.get(), name + "/upper");
}

// What cannot be read any more stays as it was.
void Container::read_traces(Traces& traces) const {
  // The pid is checked after its folder is open, so it cannot have passed to another process.
  if (const auto network = open_directory(host_.proc.get(), cat(pid, "/net")); network && alive()) {
    read_network(network->get(), traces);
  }
  traces.is_unwitnessed = witness.pid == 0 || witness.has_died(host_);
  traces.most_processes = std::max(traces.most_processes, host_.cgroups.most_processes(name));
  // Of a folder with a project quota, the kernel gives the quota's figures.
  if (struct statvfs disk{};
      host_.has_quotas && fstatvfs(open_upper().value_or(Fd()).get(), &disk) == 0) {
    traces.disk_is_full = disk.f_bavail * disk.f_frsize < disk.f_blocks * disk.f_frsize / 100;
  }
  if (const auto bytes = read_file(host_.live.get(), cat(name, '/', protocol::kWitnessFile))) {
    read_denied_calls(*bytes, traces);
  }
}

}  // namespace dsec::container
