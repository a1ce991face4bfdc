#include "backend/container/container.h"

#include <linux/magic.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <csignal>
#include <set>
#include <thread>

#include "os/file.h"
#include "os/process.h"
#include "os/socket.h"
#include "os/tree.h"

namespace dsec::container {
namespace {

constexpr std::string_view kHandleFormat = "container-1";

bool is_on_overlay(int directory, const std::string& name) {
  const auto file = open_at(directory, name, O_PATH);
  struct statfs filesystem{};
  return file && fstatfs(file->get(), &filesystem) == 0 &&
         filesystem.f_type == OVERLAYFS_SUPER_MAGIC;
}

Result<Fd> socket_in(int network, int family) {
  DSEC_SYS(setns(network, CLONE_NEWNET), "enter the sandbox's network");
  return own_fd(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "make a socket");
}

Result<Fd> listen_on_loopback(Fd listener, uint16_t port) {
  const int on = 1;
  setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  setsockopt(listener.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
  DSEC_SYS(bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address),
           "take port ", port, " in the sandbox");
  DSEC_SYS(listen(listener.get(), SOMAXCONN), "listen in the sandbox");
  return listener;
}

}  // namespace

std::string Container::handle() const {
  return cat(kHandleFormat, ' ', host_.boot_id, ' ', name, ' ', slot, ' ', pid, ' ', start_time,
             ' ', witness.pid, ' ', witness.start_time);
}

std::shared_ptr<Container> Container::from_handle(const Host& host, std::string_view handle) {
  const auto fields = split(handle, ' ');
  if (fields.size() != 8 || fields[0] != kHandleFormat || fields[1] != host.boot_id) {
    return nullptr;
  }
  auto container = std::make_shared<Container>(host, std::string(fields[2]),
                                               parse_number<uint32_t>(fields[3]).value_or(0));
  container->pid = parse_number<pid_t>(fields[4]).value_or(0);
  container->start_time = parse_number<uint64_t>(fields[5]).value_or(0);
  container->witness = {parse_number<pid_t>(fields[6]).value_or(0),
                        parse_number<uint64_t>(fields[7]).value_or(0)};
  return container;
}

// Through the descriptor, since the state directory's own path may be too long for a socket.
std::string Container::socket_path() const {
  return cat("/proc/self/fd/", host_.live.get(), "/", name, "/agent.sock");
}

Result<Fd> Container::connect() const { return connect_to(socket_path()); }

bool Container::alive() const {
  const auto started = start_time_of(host_.proc.get(), pid);
  if (started) {
    return *started == start_time;
  }
  // Running out of descriptors says nothing about the agent.
  const int reason = started.error().os_error;
  return reason == EMFILE || reason == ENFILE || reason == ENOMEM;
}

Result<uint32_t> Container::first_id() const {
  DSEC_TRY(map, read_file(host_.proc.get(), cat(pid, "/uid_map")));
  // Its first line is "0 FIRST COUNT". The pid is checked last, in case it has passed to another.
  const std::string_view rest = trim(trim(map).substr(map.empty() ? 0 : 1));
  const auto first = parse_number<uint32_t>(rest.substr(0, rest.find(' ')));
  if (!alive() || !trim(map).starts_with("0 ") || !first) {
    return fail(Code::sandbox_lost, "the sandbox's agent has ended");
  }
  return *first;
}

Result<FrozenFiles> Container::open_files() const {
  DSEC_TRY(changes, open_directory(host_.live.get(), name + "/upper"));
  DSEC_TRY(root, open_directory(host_.proc.get(), cat(pid, "/root")));
  DSEC_TRY(first, first_id());
  return FrozenFiles{std::move(changes), std::move(root), first};
}

Result<Fd> Container::listen_inside(uint16_t port) const {
  DSEC_TRY(made, socket_inside(AF_INET));
  return listen_on_loopback(std::move(made), port);
}

Result<Fd> Container::open_network() const {
  auto network = open_at(host_.proc.get(), cat(pid, "/ns/net"), O_RDONLY);
  if (!alive()) {
    return fail(Code::sandbox_lost, "the sandbox's agent has ended");
  }
  return network;
}

Result<Fd> Container::socket_inside(int family) const {
  DSEC_TRY(network, open_network());
  // A socket stays in the namespace where it was made, so the thread need not come back.
  Result<Fd> made;
  std::jthread([&] { made = socket_in(network.get(), family); }).join();
  return made;
}

Result<Fd> Container::open_work_process() const {
  const std::vector<pid_t> pids = host_.cgroups.processes(name);
  return open_process(pids.empty() ? 0 : pids[0]);
}

Result<Fd> Container::open_process(pid_t process) const {
  DSEC_TRY(folder, open_directory(host_.proc.get(), cat(process)));
  // It is checked after it is pinned, so the pid cannot have passed to another.
  DSEC_TRY(cgroups, read_file(folder.get(), "cgroup"));
  if (cgroups.find(cat("/sandboxes/", name, '/')) == std::string::npos) {
    return fail(Code::internal, "the container's process has ended");
  }
  return std::move(folder);
}

Fd Container::kill() const {
  // The pid is checked after it is pinned, so it cannot have passed to another process.
  Fd pidfd = pid > 0 ? open_pidfd(pid).value_or(Fd()) : Fd();
  if (!pidfd || start_time_of(host_.proc.get(), pid).value_or(0) != start_time) {
    return {};
  }
  signal_pidfd(pidfd.get(), SIGKILL);
  return pidfd;
}

Result<> Container::free() const {
  if (const Fd pidfd = kill(); pidfd && !wait_for_exit(pidfd.get(), 500ms)) {
    kill_work();  // The agent cannot die while it waits for a lock that one of these holds.
    if (!wait_for_exit(pidfd.get(), 60s)) {
      return fail(Code::internal, "the processes of container ", name, " will not end");
    }
  }
  {
    const std::lock_guard lock(mutex_);
    is_freed_ = true;
  }
  DSEC_CHECK(host_.cgroups.remove(name));
  return remove_tree(host_.live.get(), name);
}

uint64_t Container::deleted_but_open_bytes() const {
  std::set<ino_t> seen;
  uint64_t bytes = 0;
  for (const pid_t process : host_.cgroups.processes(name)) {
    const auto fds = open_directory(host_.proc.get(), cat(process, "/fd"));
    const auto numbers = fds.and_then([](const Fd& fd) { return list_directory(fd.get()); });
    for (const std::string& number : numbers.value_or(std::vector<std::string>{})) {
      struct stat status{};
      if (fstatat(fds->get(), number.c_str(), &status, 0) == 0 && S_ISREG(status.st_mode) &&
          status.st_nlink == 0 && is_on_overlay(fds->get(), number) &&
          seen.insert(status.st_ino).second) {
        bytes += static_cast<uint64_t>(status.st_blocks) * 512;
      }
    }
  }
  return bytes;
}

std::optional<uint64_t> Container::measure_disk() const {
  if (host_.has_quotas) {
    return std::nullopt;
  }
  return measure_tree(host_.live.get(), name + "/upper").value_or(0) + deleted_but_open_bytes();
}

}  // namespace dsec::container
