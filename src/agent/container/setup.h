// Turns a fresh child of the launcher into a container, and then into its agent.
#pragma once

#include "os/fd.h"

namespace dsec::agent {

// Sets up what needs no image, waits on `control` for Activate, sets up the rest, and serves.
// Returns only if it fails, or if the server goes away while the container is still blank.
Result<> run_container(Fd control, bool shares_network);

}  // namespace dsec::agent
