// Holds new commands back while the memory that they may take is not there.
#pragma once

#include "node/admission.h"
#include "node/load/meters.h"
#include "node/sandbox.h"

namespace dsec {

class Holds {
 public:
  Holds(Backend& backend, Meters& meters);

  // What it gives must be metered before the next suspension.
  Task<Result<Metered>> admit(SandboxPtr sandbox, bool may_be_running);
  size_t waiting() const { return gate_.waiting(); }
  Metered subject_of(const SandboxPtr& sandbox) const;

  // For a background process: meters it until it has taken what it needs, or is seen to end.
  static Task<> meter_until_settled(std::shared_ptr<CommandMeter> meter, SandboxPtr sandbox,
                                    uint32_t process);

 private:
  Backend& backend_;
  Meters& meters_;
  Gate gate_;
};

}  // namespace dsec
