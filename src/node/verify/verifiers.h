// The sealed verifier: a command in a new sandbox that has only the kept part of an agent's work.
//
// That sandbox is never stored or listed. It ends with its verify, with the agent's sandbox, or
// after a crash when the next server frees all that has no row.
#pragma once

#include "node/commands.h"
#include "node/verify/furnisher.h"

namespace dsec {

class Verifiers {
 public:
  struct Parts {
    Images& images;
    Stacks& stacks;
    Sandboxes& sandboxes;
    Pauses& pauses;
    Steps& steps;
    Commands& commands;
    Transfers& transfers;
  };

  explicit Verifiers(Parts parts)
      : parts_(parts), furnisher_(parts.stacks, parts.pauses, parts.transfers) {}

  // `deadline` is for finding room.
  Task<Result<Stepped<Verified>>> verify(SandboxPtr agent, const VerifyRequest& request,
                                         const Step& step, Deadline deadline);

 private:
  struct Roots {
    StackPtr base;
    StackPtr top;  // With the hidden layers.
  };

  Task<Result<std::vector<ImagePtr>>> find_base(SandboxPtr agent, const VerifyRequest& request,
                                                Deadline deadline);
  Task<Result<Roots>> find_roots(SandboxPtr agent, const VerifyRequest& request, Deadline deadline);
  Task<Result<Verified>> attempt(SandboxPtr agent, const VerifyRequest& request, Deadline deadline);
  Task<Result<Verified>> run_tests(const Furnishing& task);
  Task<Result<>> collect(SandboxPtr verifier, const VerifyRequest& request, Verified& answer);

  Parts parts_;
  Furnisher furnisher_;
};

// Fails if no sandbox of that shape can be verified so.
Result<> check_verifiable(const Shape& shape, const VerifyRequest& request);

}  // namespace dsec
