// A guest's network: its card's settings, and connections to its own ports.
#pragma once

#include "agent/guest/guest.h"

namespace dsec::agent {

// For a template: loads the driver, which a full VM's system may not, and turns IPv6 off. The card
// stays down. It need not succeed.
void prepare_interface();

// Gives the card its address and the default route, where they are missing.
Result<> raise_interface(GuestKind kind);

// A non-blocking connection to 127.0.0.1, or else ::1. None if both refuse.
Fd dial_loopback(uint16_t port);

}  // namespace dsec::agent
