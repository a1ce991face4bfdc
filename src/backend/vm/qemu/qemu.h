// QEMU as the hypervisor: its command line, and what its jail holds.
#pragma once

#include "backend/vm/monitor.h"

namespace dsec::vm {

struct QemuOptions {
  std::string program = "/usr/bin/qemu-system-x86_64";
  std::string uefi_firmware = "/usr/share/ovmf/OVMF.fd";
};

std::unique_ptr<Hypervisor> make_qemu(QemuOptions options);

}  // namespace dsec::vm
