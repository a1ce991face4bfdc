// One container, as the server knows it: a name, and the agent's process.
#pragma once

#include <mutex>

#include "backend/container/cgroups.h"
#include "backend/container/working_set.h"

namespace dsec::container {

// Under the state directory.
constexpr std::string_view kLiveFolder = "containers/live";

// What all containers of a node share. Descriptors work from any mount namespace.
struct Host {
  Fd proc;
  Fd live;
  CgroupTree cgroups;
  std::string boot_id;
  bool has_quotas = false;
};

// The process that counts a launcher's denied system calls.
struct Witness {
  pid_t pid = 0;  // Zero: the kernel gave no listener.
  uint64_t start_time = 0;

  bool has_died(const Host& host) const;
};

class Container final : public Instance,
                        public Resources,
                        public std::enable_shared_from_this<Container> {
 public:
  Container(const Host& host, std::string name, uint32_t slot)
      : name(std::move(name)), slot(slot), host_(host) {}

  // Null if the handle is not a container's, or is from before the last boot.
  static std::shared_ptr<Container> from_handle(const Host& host, std::string_view handle);

  std::string handle() const override;
  Result<Fd> connect() const override;
  bool alive() const override;
  bool has_hit_memory_limit() const override {
    return had_hit_limit_ || host_.cgroups.has_hit_memory_limit(name);
  }
  std::string reader_name() const override { return name; }
  bool has_processes() const override { return host_.cgroups.is_populated(name); }
  Result<> freeze(Duration patience) const override {
    return host_.cgroups.freeze(name, after(patience));
  }
  void thaw() const override { host_.cgroups.thaw(name); }
  Result<FrozenFiles> open_files() const override;
  uint64_t reclaim(const std::atomic<bool>& cancelled) const override;
  Result<Fd> listen_inside(uint16_t port) const override;
  Result<Fd> socket_inside(int family) const override;
  Result<Fd> open_network() const override;
  void kill_work() const override { host_.cgroups.kill_work(name); }
  uint64_t cpu_used_us() const override {
    return earlier_cpu_us_ + host_.cgroups.cpu_used_us(name);
  }
  std::optional<uint64_t> measure_disk() const override;

  Result<Fd> open_upper() const override;
  void read_traces(Traces& traces) const override;

  std::shared_ptr<const Resources> resources() const override { return shared_from_this(); }
  Reading read(bool count_threads) const override;
  Footprint footprint() const override;
  void expose(bool exposed) const override;
  bool doze(const std::atomic<bool>& cancelled) const override;
  bool shed() const override;
  Result<> rouse(const Limits& limits, Qos qos) const override;
  void prefetch() const override;
  bool needs_rousing() const override { return needs_rousing_; }
  bool can_prefetch() const override { return can_prefetch_; }
  // The last server may have left it without cgroups, or died as it made them again.
  void doubt_cgroups() { needs_rousing_ = !has_processes(); }
  // Sets what its agent's children inherit.
  void shield() const;

  std::string socket_path() const;
  // The folder in /proc of its first process but the agent.
  Result<Fd> open_work_process() const;
  bool is_starved() const { return host_.cgroups.is_starved(name); }

  // Kills the agent, and with it the whole PID namespace. Gives a pidfd, unless it was gone.
  Fd kill() const;

  // Kills it, waits, and removes its cgroups and files, however few of them were made.
  Result<> free() const;

  const std::string name;
  const uint32_t slot;
  pid_t pid = 0;
  uint64_t start_time = 0;
  Witness witness;
  std::vector<uint32_t> cpus;
  bool parked = false;

 private:
  uint64_t deleted_but_open_bytes() const;

  Result<uint32_t> first_id() const;
  // The folder in /proc of a process, if that is one of its work's.
  Result<Fd> open_process(pid_t process) const;

  const Host& host_;
  // Guards the two below, and the making and removing of its cgroups.
  mutable std::mutex mutex_;
  mutable bool is_freed_ = false;
  mutable WorkingSet working_set_;
  mutable std::atomic<bool> needs_rousing_ = false;
  mutable std::atomic<bool> can_prefetch_ = false;
  // Of cgroups that it no longer has.
  mutable std::atomic<bool> had_hit_limit_ = false;
  mutable std::atomic<uint64_t> earlier_cpu_us_ = 0;
};

}  // namespace dsec::container
