// The text that drives a persistent shell, which reads it on standard input.
//
// A command reaches the shell only as one quoted argument of eval, so no command, however broken,
// can put the driver out of step. Its output goes to FIFOs of its own, and its status comes back on
// a separate descriptor, so output holds no markers.
#pragma once

#include "agent/protocol/messages.h"

namespace dsec::agent {

// Makes the shell abandon its present command. A real-time signal that scripts leave alone.
constexpr int kAbandonSignal = 63;

class ShellScript {
 public:
  explicit ShellScript(bool is_bash) : is_bash_(is_bash) {}

  // The shell inherits these two. Plain sh cannot name a descriptor above 9.
  int status_fd() const { return is_bash_ ? 230 : 8; }
  int folder_fd() const { return status_fd() + 1; }

  // Reports "SERIAL __dsec_end STATUS" at the end. `program.cwd` must be absolute.
  std::string run(uint64_t serial, const protocol::Program& program, bool has_input,
                  uint8_t last_status) const;

  // Only reports an end, and undoes `program.cwd`. It also stops the abandoning.
  std::string end(uint64_t serial, const protocol::Program& program) const;

  std::string quoted(std::string_view text) const;

 private:
  std::string builtin(std::string_view name) const;
  std::string evaluation(const protocol::Program& program) const;

  bool is_bash_;
};

}  // namespace dsec::agent
