// Puts an agent's kept changes, and the hidden files, into a verifier that has just started.
//
// The verifier's own agent writes them. So nothing is packed or mounted, a VM can start from its
// template, and the host never makes a file that a sandbox has described.
#pragma once

#include "node/pauses.h"
#include "node/transfers.h"
#include "node/verify/request.h"

namespace dsec {

struct Furnishing {
  SandboxPtr agent;
  SandboxPtr verifier;  // On the base and the hidden layers.
  StackPtr base;
  const VerifyRequest& request;
};

class Furnisher {
 public:
  Furnisher(Stacks& stacks, Pauses& pauses, Transfers& transfers)
      : stacks_(stacks), pauses_(pauses), transfers_(transfers) {}

  // The agent's sandbox stands still until the last kept byte has been read. Fills in `dropped`.
  Task<Result<>> furnish(const Furnishing& task, Verified& answer);

 private:
  class Stillness;

  Task<Result<>> send_changes(const Furnishing& task, Stillness& stillness, Verified& answer);

  Stacks& stacks_;
  Pauses& pauses_;
  Transfers& transfers_;
  // Each has all its layers open.
  const unsigned most_at_once_ = std::clamp(std::thread::hardware_concurrency(), 8U, 32U);
  unsigned under_way_ = 0;
  Gate turn_;
  Workers readers_{"dsec-verify", most_at_once_};
};

}  // namespace dsec
