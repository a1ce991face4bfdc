// The microVM's kernel and its initramfs. All of it blocks.
#pragma once

#include "backend/vm/monitor.h"

namespace dsec::vm {

// `source` has boot/vmlinuz-VERSION and lib/modules/VERSION. If it is empty, Debian's cloud kernel
// is fetched once, into `folder`. What is given lies in `folder` too.
Result<KernelFiles> prepare_kernel(const std::string& source, const std::string& folder);

// Under the state directory's folder for VMs. It has the boot's id, and after a line break why
// KVM cannot be used.
const std::string kProbeFile = "kvm-probe";

// Nothing if there has been no probe since the server started. Empty if KVM works.
std::optional<std::string> recall_probe(const std::string& folder);

// The same, after a probe if need be.
std::string kvm_fault(const Hypervisor& hypervisor, const KernelFiles& files,
                      const std::string& folder);

std::string read_boot_id();

}  // namespace dsec::vm
