#include "store/attempts.h"

#include <random>
#include <thread>

#include "base/units.h"

namespace dsec::store {

bool may_pass(const Error& error) {
  if (error.code != Code::internal) {
    return false;
  }
  switch (error.os_error) {
    case EACCES:
    case EPERM:
    case EROFS:
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
    case EINVAL:
    case ENOTSUP:
    case ENAMETOOLONG:
    case ECANCELED:
      return false;
    default:
      return true;
  }
}

void pause_after(int failed_attempts) {
  // Nodes that failed together must not come back together.
  thread_local std::minstd_rand generator(std::random_device{}());
  const double jitter = std::uniform_real_distribution(0.5, 1.5)(generator);
  std::this_thread::sleep_for(20ms * failed_attempts * failed_attempts * jitter);
}

Result<bool> holds_bytes(const Result<std::string>& present, const std::string& key,
                         std::string_view bytes) {
  if (present || present.error().os_error == EFBIG) {
    return present && *present == bytes;
  }
  if (present.error().code == Code::not_found) {  // It was deleted meanwhile.
    return fail_as(EAGAIN, key, " can be neither created nor read");
  }
  return Failure(present.error());
}

Error blame_store(const std::string& location, Error error) {
  if (error.code != Code::not_found) {
    error.code = Code::store_unavailable;
  }
  if (error.os_error == EDQUOT) {
    error.os_error = ENOSPC;
  }
  const bool is_full = error.os_error == ENOSPC;
  error.message = cat("store ", location, is_full ? " is full: " : ": ", error.message);
  return error;
}

}  // namespace dsec::store
