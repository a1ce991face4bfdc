#include "cli/server_lock.h"

#include "os/file.h"

namespace dsec::cli {

// A POSIX lock, since children do not inherit it and the kernel says who holds it.

Result<ServerLock> ServerLock::open(const std::string& state_directory) {
  DSEC_TRY(file, open_at(AT_FDCWD, state_directory + "/server.lock", O_RDWR | O_CREAT | O_NOFOLLOW,
                         0600));
  ServerLock lock;
  lock.file_ = std::move(file);
  return lock;
}

bool ServerLock::try_take() {
  const struct flock whole{.l_type = F_WRLCK};
  return fcntl(file_.get(), F_SETLK, &whole) == 0;
}

pid_t ServerLock::holder() const {
  struct flock whole{.l_type = F_WRLCK};
  return fcntl(file_.get(), F_GETLK, &whole) == 0 && whole.l_type != F_UNLCK ? whole.l_pid : 0;
}

}  // namespace dsec::cli
