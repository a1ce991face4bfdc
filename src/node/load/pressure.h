// How short of memory a node is, and what it then does.
#pragma once

#include "backend/backend.h"

namespace dsec {

struct LoadPolicy {
  double idle_s = 30;          // Then a sandbox's memory is taken. Zero: only under pressure.
  uint64_t command_bytes = 0;  // What a command is taken to need. Zero: by the node's size.
  double hold_s = 600;
  double most_stall_ratio = 20;
};

// Each adds to those before it.
enum class Pressure : uint8_t {
  none,
  reclaiming,  // Idle sandboxes give their memory back at once.
  closed,      // Creates wait.
  paging,      // Idle VMs are written to disk.
  holding,     // Commands wait.
  critical,    // If it thrashes too, a sandbox is ended.
};

Pressure pressure_of(const MemoryGauge& memory);
std::string_view name_of(Pressure pressure);

// Of all running commands.
struct Appetites {
  uint64_t pending_bytes = 0;  // What they are expected to take yet.
  uint64_t grown_bytes = 0;    // What they have taken, and will mostly give back.
};

// Whether a command that may take that much starts now.
bool has_room_for(uint64_t bytes, Qos qos, const MemoryGauge& memory, const Appetites& running);

uint64_t usual_command_bytes(uint64_t capacity_bytes, unsigned cores);

}  // namespace dsec
