// The system calls that a container may make.
#pragma once

#include <string>

#include "base/result.h"

namespace dsec::container {

// As BPF instructions. Whatever is not listed fails with ENOSYS, so that programs fall back as
// they do on an older kernel.
Result<std::string> compile_seccomp_policy(bool drives_devices);

}  // namespace dsec::container
