// PID 1 of a container that holds one program of the host's, such as QEMU, and ends with it.
#pragma once

#include "agent/runtime/surroundings.h"

namespace dsec::agent {

// The descriptors start with those of protocol::JailerFd. The log is the program's standard error.
Result<> run_jailer(Surroundings surroundings, const std::vector<std::string>& argv,
                    std::vector<Fd> descriptors);

}  // namespace dsec::agent
