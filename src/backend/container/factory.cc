#include "backend/container/factory.h"

#include <sched.h>
#include <sys/stat.h>

#include <thread>

#include "backend/container/container_backend.h"
#include "backend/container/project_quota.h"
#include "backend/container/seccomp_policy.h"
#include "backend/container/tracing.h"
#include "base/crypto.h"
#include "base/log.h"
#include "os/file.h"
#include "os/process.h"

namespace dsec::container {
namespace {

constexpr Duration kPatience = 60s;

Result<> carry(int control, const Fittings& fittings) {
  for (const auto& [mount, target] : fittings.mounts) {
    DSEC_CHECK(send_packet(control, wire::encode(protocol::Carry{target}), {mount.get()}));
  }
  for (const Fd& descriptor : fittings.descriptors) {
    DSEC_CHECK(send_packet(control, wire::encode(protocol::Carry{}), {descriptor.get()}));
  }
  return {};
}

}  // namespace

Factory::Factory(const Host& host, AgentBinary agent, std::unique_ptr<RootBuilder> roots,
                 uint32_t id_base, bool merges_pages)
    : host_(host),
      agent_(std::move(agent)),
      roots_(std::move(roots)),
      id_base_(id_base),
      merges_pages_(merges_pages),
      allotments_(kContainerSlots, cpus_of(0), numa_nodes()) {}

Result<Factory::Child> Factory::spawn(const protocol::Spawn& request, int control,
                                      bool drives_devices) {
  const std::lock_guard lock(launcher_mutex_);
  return spawn_through(drives_devices ? device_launcher_ : launcher_, request, control,
                       drives_devices);
}

// The filter forbids setns to a launcher too, so one is started in that network for this alone.
Result<Factory::Child> Factory::spawn_beside(const Container& other, const protocol::Spawn& request,
                                             int control) {
  DSEC_TRY(network, other.open_network());
  const auto enter_and_spawn = [&]() -> Result<Child> {
    DSEC_SYS(setns(network.get(), CLONE_NEWNET), "enter the sandbox's network");
    Launcher launcher;
    return spawn_through(launcher, request, control, false);
  };
  Result<Child> child;
  std::jthread([&] { child = enter_and_spawn(); }).join();
  return child;
}

// Starts the launcher if there is none, or if it or its witness has died.
Result<Factory::Child> Factory::spawn_through(Launcher& launcher, const protocol::Spawn& request,
                                              int control, bool drives_devices) {
  const std::string packet = wire::encode(request);
  if (!launcher.socket || launcher.witness.has_died(host_) ||
      !send_packet(launcher.socket.get(), packet, {control})) {
    DSEC_TRY(filter, compile_seccomp_policy(drives_devices));
    DSEC_TRY(membership, host_.cgroups.open_membership(kAgentsCgroup));
    DSEC_TRY(started,
             agent_.start(membership, wire::encode(protocol::Launch{filter, merges_pages_})));
    DSEC_TRY(witness, start_witness(host_, agent_, started.get()));
    launcher = {std::move(started), witness};
    DSEC_CHECK(send_packet(launcher.socket.get(), packet, {control}));
  }
  const auto answer = protocol::receive_envelope(launcher.socket.get(), after(kPatience));
  if (!answer) {
    launcher.socket.reset();
    return fail_within(answer.error(), "the launcher");
  }
  DSEC_TRY(spawned, protocol::decode_answer<protocol::Spawned>(answer->frame));
  return Child{static_cast<pid_t>(spawned.pid), launcher.witness};
}

Result<> Factory::fill_blank(Blank& blank, bool drives_devices, const Container* network_of) {
  Container& container = *blank.container;
  const protocol::Spawn request{own_id(container),
                                id_base_ + (container.slot + 1) * protocol::kIdsPerSandbox,
                                network_of != nullptr};
  DSEC_TRY(sockets, make_packet_pair());
  DSEC_TRY(child, network_of != nullptr ? spawn_beside(*network_of, request, sockets.theirs.get())
                                        : spawn(request, sockets.theirs.get(), drives_devices));
  const pid_t pid = child.pid;
  container.witness = child.witness;
  sockets.theirs.reset();
  blank.control = std::move(sockets.ours);
  DSEC_TRY(start_time, start_time_of(host_.proc.get(), pid));
  container.pid = pid;
  container.start_time = start_time;

  // The child sets itself up meanwhile.
  DSEC_TRY(user_namespace, open_at(host_.proc.get(), cat(pid, "/ns/user"), O_RDONLY));
  DSEC_TRY(cgroup_fds, host_.cgroups.create(container.name, request.first_id));
  DSEC_TRY(folder, ensure_directory(host_.live.get(), container.name, 0700));
  if (host_.has_quotas) {
    DSEC_CHECK(assign_project(folder.get(), own_id(container)));
  }
  DSEC_SYS(mkdirat(folder.get(), "work", 0700), "make a work folder");
  DSEC_SYS(mkdirat(folder.get(), "upper", 0755), "make an upper folder");
  DSEC_SYS(fchownat(folder.get(), "upper", request.first_id, request.first_id, 0), "give away /");
  DSEC_TRY(listener, listen_at(container.socket_path()));
  blank.user_namespace = std::move(user_namespace);
  blank.cgroup_fds = std::move(cgroup_fds);
  blank.listener = std::move(listener);
  return protocol::receive_done(blank.control.get(), after(kPatience));
}

Result<Blank> Factory::make_blank(const Fittings& fittings, const Container* network_of) {
  DSEC_TRY(slot, allotments_.take_slot());
  std::string name = cat(fittings.family, fittings.family.empty() ? "" : "-", random_hex(8));
  Blank blank{std::make_shared<Container>(host_, std::move(name), slot)};
  if (auto filled = fill_blank(blank, fittings.drives_devices, network_of); !filled) {
    free(*blank.container);
    return Failure(std::move(filled.error()));
  }
  return blank;
}

Result<> Factory::send_activation(Blank& blank, const InstanceSpec& spec,
                                  const Fittings& fittings) {
  Container& container = *blank.container;
  DSEC_TRY(root,
           roots_->build(spec, cat(kLiveFolder, "/", container.name), blank.user_namespace.get()));
  const double cores = spec.limits.cpu_cores;
  container.cpus = fittings.pinned ? allotments_.take_cpus(cores) : allotments_.take_node(cores);
  if (spec.shielded) {
    container.shield();
  }
  if (spec.qos == Qos::batch) {
    batch_cores_.add(host_.proc.get(), container.pid, container.start_time);
  }
  DSEC_CHECK(carry(blank.control.get(), fittings));
  const protocol::Activate request{spec.env,
                                   spec.workdir,
                                   spec.user,
                                   spec.limits.memory_bytes,
                                   spec.limits.disk_bytes,
                                   spec.limits.pids,
                                   container.cpus,
                                   fittings.role,
                                   fittings.argv};
  std::vector<int> fds = {root.get(), blank.listener.get()};
  for (const Fd& fd : blank.cgroup_fds) {
    fds.push_back(fd.get());
  }
  DSEC_CHECK(send_packet(blank.control.get(), wire::encode(request), fds));
  // Nothing runs under the limits until the first command, so this overlaps the child's work.
  DSEC_CHECK(host_.cgroups.set_limits(container.name, spec.limits, spec.qos));
  if (host_.has_quotas) {
    DSEC_CHECK(limit_project(host_.live.get(), own_id(container), spec.limits.disk_bytes));
  }
  return protocol::receive_done(blank.control.get(), after(kPatience));
}

Result<std::shared_ptr<Container>> Factory::activate(Blank blank, const InstanceSpec& spec,
                                                     const Fittings& fittings) {
  if (auto sent = send_activation(blank, spec, fittings); !sent) {
    RootBuilder::tidy();
    free(*blank.container);
    return Failure(std::move(sent.error()));
  }
  return std::move(blank.container);
}

void Factory::adopt(Container& container) {
  container.cpus = cpus_of(container.pid);
  container.doubt_cgroups();
  allotments_.claim(container.slot, container.cpus);
}

void Factory::park(Container& container, bool parked) {
  if (std::exchange(container.parked, parked) != parked) {
    allotments_.mark_cpus(container.cpus, !parked);
  }
}

void Factory::free(const Container& container) {
  if (const auto freed = container.free(); !freed) {
    // Its ids stay taken. The next server, or "dsec down", tries again.
    log_warning("container ", container.name, " was not freed: ", freed.error().message);
    return;
  }
  allotments_.give_back(container.slot,
                        container.parked ? std::vector<uint32_t>() : container.cpus);
}

}  // namespace dsec::container
