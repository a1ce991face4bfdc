// Takes the memory of idle sandboxes.
#pragma once

#include "node/load/meters.h"
#include "node/pauses.h"

namespace dsec {

class Idlers {
 public:
  Idlers(Backend& backend, Pauses& pauses, Meters& meters)
      : backend_(backend), pauses_(pauses), meters_(meters), policy_(meters.policy()) {}

  Task<> watch();

 private:
  bool is_due(const Sandbox& sandbox, Pressure pressure, Deadline now) const;
  // Commands are starting, and no memory is wanted.
  bool should_give_way(Deadline since) const;
  Task<> doze(SandboxPtr sandbox, Pressure pressure);
  Task<> shed_in_turn();
  Task<> shed(SandboxPtr sandbox);
  Task<> page_out(SandboxPtr sandbox);

  Backend& backend_;
  Pauses& pauses_;
  Meters& meters_;
  LoadPolicy policy_;
  std::map<int64_t, std::weak_ptr<Sandbox>> emptied_;  // By serial.
  bool is_shedding_ = false;
  const unsigned lanes_ = std::clamp(std::thread::hardware_concurrency() / 4, 2U, 16U);
  Workers workers_{"dsec-doze", lanes_};
};

}  // namespace dsec
