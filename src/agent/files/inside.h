// Opening a path that the sandbox controls.
#pragma once

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/syscall.h>

#include <string>

#include "os/fd.h"

namespace dsec::agent {

// A link planted in the sandbox can name /proc/self/fd/N, which here would be one of the agent's
// own descriptors, so such links are not followed. Nor does a FIFO make the caller wait.
inline Result<Fd> open_inside(const std::string& path, int flags) {
  const int waiting = (flags & O_PATH) != 0 ? 0 : O_NONBLOCK | O_NOCTTY;
  open_how how{.flags = static_cast<uint64_t>(flags | waiting | O_CLOEXEC),
               .resolve = RESOLVE_NO_MAGICLINKS};
  return own_fd(syscall(SYS_openat2, AT_FDCWD, path.c_str(), &how, sizeof how), quote(path));
}

}  // namespace dsec::agent
