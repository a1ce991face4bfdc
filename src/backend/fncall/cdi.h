// Reads GPUs from specs of the Container Device Interface, in JSON or YAML.
#pragma once

#include <optional>
#include <set>

#include "agent/protocol/calls.h"

namespace dsec::fncall {

struct Gpu {
  struct Node {
    std::string path;
    std::string host_path;
    uint32_t major = 0;  // Zero: as the node at `host_path` has them.
    uint32_t minor = 0;
  };

  struct Mount {
    std::string path;
    std::string host_path;
  };

  std::vector<std::string> names;   // As VENDOR/gpu=NAME. The first is the one that answers show.
  std::set<std::string> own_nodes;  // Host paths, without those that its whole spec has.

  // All that a worker needs for it.
  std::vector<std::string> env;
  std::vector<Node> nodes;
  std::vector<Mount> mounts;
  std::vector<protocol::Link> links;
  std::vector<std::string> library_folders;

  // With or without the part up to "=".
  bool answers_to(std::string_view name) const;
};

// One for each device of the spec, or none if its class is not "gpu".
Result<std::vector<Gpu>> parse_cdi_spec(const std::string& text);

// Leaves those that can be handed out apart from each other. Of two with one name the later
// counts, aliases become further names, and "all" and the parents of MIG slices go.
std::vector<Gpu> distinct_gpus(std::vector<Gpu> listed);

struct Inventory {
  std::vector<Gpu> gpus;
  std::vector<std::string> problems;  // One for each spec that could not be used.
};

// Blocks.
Inventory find_gpus(const std::vector<std::string>& folders);

}  // namespace dsec::fncall
