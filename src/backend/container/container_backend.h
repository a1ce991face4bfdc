// Containers, made straight from the kernel's namespaces, cgroups and overlay file system.
#pragma once

#include "backend/backend.h"
#include "backend/container/fittings.h"

namespace dsec {

struct ContainerOptions {
  std::string state_directory;  // Absolute, with no links.
  std::string cgroup_parent;
  uint32_t id_base = 1U << 30;
  bool loop_devices = false;
  bool merges_pages = false;
  unsigned warm_pool = 4;
  std::optional<uint64_t> memory_reserve_bytes;
};

// How many containers can exist at once, counting blank ones and those being freed.
constexpr uint32_t kContainerSlots = 16380;

// The other backends are built of containers too.
class Containers : public Backend {
 public:
  virtual Task<Result<std::shared_ptr<Instance>>> start_fitted(
      const InstanceSpec& spec, const container::Fittings& fittings) = 0;
};

// The caller holds the state directory's lock.
Result<std::unique_ptr<Containers>> open_container_backend(const ContainerOptions& options);

// Ends every container of the state directory, and frees the mounts and cgroups. Blocks.
Result<> shut_down_containers(const ContainerOptions& options);

}  // namespace dsec
