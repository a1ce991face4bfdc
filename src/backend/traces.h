// What the host's kernel has counted of a container since it started.
#pragma once

#include "agent/protocol/wire.h"

namespace dsec {

// Stored in wire form.
struct Traces {
  uint64_t unrouted = 0;  // Connections and packets to an address that it has no route to.
  uint64_t refused = 0;   // Those to a closed port.
  uint64_t connections = 0;
  uint64_t most_processes = 0;
  bool disk_is_full = false;  // Only with project quotas.
  bool is_unwitnessed = false;
  // These two follow protocol::kWitnessedCalls.
  std::vector<uint64_t> denied_calls;
  std::vector<uint64_t> denied_last_at_us;
  DSEC_WIRE(unrouted, refused, connections, most_processes, disk_is_full, is_unwitnessed,
            denied_calls, denied_last_at_us)

  bool operator==(const Traces&) const = default;
};

}  // namespace dsec
