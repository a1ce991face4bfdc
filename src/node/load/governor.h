// When the node runs out of memory all the same: chooses who goes, and sees that they are told.
#pragma once

#include "node/load/meters.h"
#include "node/sandboxes.h"

namespace dsec {

class Governor {
 public:
  Governor(Backend& backend, Sandboxes& sandboxes, Meters& meters)
      : backend_(backend), sandboxes_(sandboxes), meters_(meters) {}

  Task<> watch();
  uint64_t evictions() const { return evictions_; }

 private:
  struct Weighed {
    SandboxPtr sandbox;
    std::shared_ptr<const Resources> resources;
    Footprint footprint;
    bool has_hit_limit = false;

    uint64_t excess_bytes() const;
  };

  Task<std::vector<Weighed>> weigh(bool only_with_requests);
  Task<> expose_the_greedy();
  Task<> find_the_wounded();
  Task<> evict_the_wounded();
  Task<> evict_the_largest();
  Task<> evict(SandboxPtr sandbox);

  Backend& backend_;
  Sandboxes& sandboxes_;
  Meters& meters_;
  std::map<SandboxPtr, uint64_t> wounded_;  // With their counts of kills.
  uint64_t evictions_ = 0;
  Workers workers_{"dsec-governor", 1};
};

}  // namespace dsec
