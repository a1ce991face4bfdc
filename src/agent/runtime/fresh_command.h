// Runs a command as a process of its own.
#pragma once

#include "agent/runtime/command.h"

namespace dsec::agent {

Result<std::unique_ptr<Activity>> start_fresh_command(std::shared_ptr<Command> command,
                                                      Workload& workload, Sink& sink);

}  // namespace dsec::agent
