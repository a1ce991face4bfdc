// Makes containers in two halves: a blank, which needs no image, and its activation.
#pragma once

#include <mutex>

#include "backend/container/allotments.h"
#include "backend/container/batch_cores.h"
#include "backend/container/container.h"
#include "backend/container/fittings.h"
#include "backend/container/root_builder.h"

namespace dsec::container {

// Namespaces, cgroups and a waiting agent that nobody has used. It ends if `control` is closed.
struct Blank {
  std::shared_ptr<Container> container;
  Fd control;
  Fd user_namespace;
  Fd listener;
  std::vector<Fd> cgroup_fds;
};

// Any thread may call any method. They block, and a failure leaves nothing behind.
class Factory {
 public:
  Factory(const Host& host, AgentBinary agent, std::unique_ptr<RootBuilder> roots, uint32_t id_base,
          bool merges_pages);

  Result<Blank> make_blank(const Fittings& fittings = {}, const Container* network_of = nullptr);

  // Call RootBuilder::tidy() afterwards, on the same thread.
  Result<std::shared_ptr<Container>> activate(Blank blank, const InstanceSpec& spec,
                                              const Fittings& fittings);

  RootBuilder& roots() { return *roots_; }

  void adopt(Container& container);
  void park(Container& container, bool parked);
  void free(const Container& container);

 private:
  struct Launcher {
    Fd socket;
    Witness witness;
  };

  struct Child {
    pid_t pid = 0;
    Witness witness;
  };

  // Its agent's uid and its quota's project. These take up the first range of ids.
  uint32_t own_id(const Container& container) const { return id_base_ + container.slot; }

  Result<> fill_blank(Blank& blank, bool drives_devices, const Container* network_of);
  Result<> send_activation(Blank& blank, const InstanceSpec& spec, const Fittings& fittings);
  Result<Child> spawn(const protocol::Spawn& request, int control, bool drives_devices);
  Result<Child> spawn_beside(const Container& other, const protocol::Spawn& request, int control);
  Result<Child> spawn_through(Launcher& launcher, const protocol::Spawn& request, int control,
                              bool drives_devices);

  const Host& host_;
  AgentBinary agent_;
  std::unique_ptr<RootBuilder> roots_;
  uint32_t id_base_;
  bool merges_pages_;
  Allotments allotments_;
  BatchCores batch_cores_;
  std::mutex launcher_mutex_;
  Launcher launcher_;
  Launcher device_launcher_;  // A launcher's seccomp filter is that of all its containers.
};

}  // namespace dsec::container
