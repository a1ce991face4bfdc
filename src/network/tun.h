// TUN devices. These block, and act on the calling thread's network namespace.
#pragma once

#include "network/layout.h"
#include "os/fd.h"

namespace dsec::network {

struct TunSettings {
  Ip address = 0;
  Ip mask = 0;
  int queue_length = 0;  // Zero: the kernel's own.
};

// Opens the namespace's one device, and makes it and its default route if they are not there. It
// stays when the descriptor is closed, and then drops all that is sent through it.
Result<Fd> open_tun(const TunSettings& settings);

// The same for a container, from any thread.
Result<Fd> open_container_wire(int network_namespace);

}  // namespace dsec::network
