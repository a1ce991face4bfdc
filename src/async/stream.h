// A socket on the event loop, where every wait has a deadline.
#pragma once

#include <memory>
#include <span>

#include "async/task.h"
#include "os/fd.h"

namespace dsec {

// One task may read while another writes. A missed deadline is an error with os_error ETIMEDOUT.
class Stream {
 public:
  // The socket must be non-blocking.
  explicit Stream(Fd socket);
  Stream(Stream&&) noexcept;
  Stream& operator=(Stream&&) noexcept;
  ~Stream();

  // Zero at the end of the stream.
  Task<Result<size_t>> read_some(std::span<char> buffer, Deadline deadline);

  // Writes `head`, then `rest`. Fails if the peer takes nothing for `patience`.
  Task<Result<>> write(std::string_view head, std::string_view rest, Duration patience);

  // Call it only after a read or an accept has given EAGAIN.
  Task<Result<>> wait_readable(Deadline deadline);

  // Likewise, after a write has.
  Task<Result<>> wait_writable(Deadline deadline);

  // After a connect() that is in progress.
  Task<Result<>> wait_connected(Deadline deadline);

  // Makes the waits in progress return early.
  void cancel();
  // Makes the read in progress, if any, fail with os_error ECANCELED.
  void abandon_read();

  int fd() const;
  // Gives the socket back. No wait may be in progress.
  Fd release();

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace dsec
