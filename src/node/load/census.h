// What every sandbox uses, for whoever is watching. Nothing is read unless someone asks.
#pragma once

#include "backend/resources.h"
#include "node/sandboxes.h"

namespace dsec {

struct SandboxUse {
  std::string id;
  std::string job;
  std::string key;
  State state = State::running;
  Qos qos = Qos::latency;
  unsigned commands = 0;
  Footprint footprint;
  double cores = 0;  // Since the count before.
};

class Census {
 public:
  using Count = std::shared_ptr<const std::vector<SandboxUse>>;

  explicit Census(Sandboxes& sandboxes) : sandboxes_(sandboxes) {}

  // At most a second old. Verifiers are in it too.
  Task<Count> take();
  Task<Footprint> footprint_of(SandboxPtr sandbox);

 private:
  Task<> count();

  Sandboxes& sandboxes_;
  Count latest_ = std::make_shared<const std::vector<SandboxUse>>();
  Deadline counted_at_;
  std::shared_ptr<Event> counting_;
  Workers workers_{"dsec-census", 2};
};

}  // namespace dsec
