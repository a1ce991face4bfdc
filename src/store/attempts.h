// How both kinds of store retry, and how their failures reach the caller.
#pragma once

#include "base/result.h"

namespace dsec::store {

constexpr int kAttempts = 3;

// A failure that no system call reported, with the errno that describes it.
template <class... Parts>
Failure fail_as(int os_error, const Parts&... parts) {
  return Failure(Error{Code::internal, cat(parts...), Executed::no, os_error});
}

// Whether trying again at once could help.
bool may_pass(const Error& error);

void pause_after(int failed_attempts);

template <class Attempt>
auto with_retries(const Attempt& attempt, int attempts = kAttempts) -> decltype(attempt()) {
  for (int made = 1;; ++made) {
    auto result = attempt();
    if (result || !may_pass(result.error())) {
      return result;
    }
    // A wait that ran out was not quick, so only one more follows it.
    if (made == attempts || (made > 1 && result.error().os_error == ETIMEDOUT)) {
      return result;
    }
    pause_after(made);
  }
}

// The outcome of put_new on a key that exists, from a read that was limited to the size of `bytes`.
// Equal bytes count as success, which covers an earlier attempt whose answer was lost.
Result<bool> holds_bytes(const Result<std::string>& present, const std::string& key,
                         std::string_view bytes);

// Makes anything but not_found store_unavailable, and names the store.
Error blame_store(const std::string& location, Error error);

template <class T>
Result<T> blame_store(const std::string& location, Result<T> result) {
  if (!result) {
    return Failure(blame_store(location, std::move(result.error())));
  }
  return result;
}

}  // namespace dsec::store
