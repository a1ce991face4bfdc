// QEMU as the hypervisor: its command line, and what its jail holds.
#pragma once

#include "backend/vm/monitor.h"

namespace dsec::vm {

struct QemuOptions {
  std::string program = "/usr/bin/qemu-system-x86_64";
  std::string uefi_firmware = "/usr/share/ovmf/OVMF.fd";
  double reclaim_idle_s = 0;  // A microVM drops file cache that it has not used for this long.
  bool merges_pages = false;
};

std::unique_ptr<Hypervisor> make_qemu(QemuOptions options);

}  // namespace dsec::vm
