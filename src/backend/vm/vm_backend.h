// Adds microVMs and full VMs to a node's containers. Nothing that they need is looked for until
// the first is asked for.
#pragma once

#include "backend/container/checks.h"
#include "backend/container/container_backend.h"
#include "backend/vm/qemu/qemu.h"

namespace dsec {

struct VmOptions {
  vm::QemuOptions qemu;
  std::string kernel;                // See prepare_kernel.
  std::string accelerator = "auto";  // Or "kvm", or "emulate".
  double boot_timeout_s = 300;
  uint64_t template_bytes = 8 * kGiB;
  uint64_t disk_reserve_bytes = 0;  // No saved VM, and no copy of one, eats into it.
};

// The caller holds the state directory's lock.
Result<std::unique_ptr<Containers>> add_vm_backends(std::unique_ptr<Containers> containers,
                                                    const std::string& state_directory,
                                                    const VmOptions& options);

// After the containers have been shut down. The kernel is kept.
Result<> remove_vms(const std::string& state_directory);

// None fails, since containers need none of it.
std::vector<Check> check_vm_support(const std::string& state_directory, const VmOptions& options);

}  // namespace dsec
