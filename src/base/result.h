// Result<T>, the return type of everything that can fail, and the macros that pass errors up.
#pragma once

#include <cerrno>
#include <cstring>
#include <tl/expected.hpp>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace dsec {

template <class T = void>
using Result = tl::expected<T, Error>;
using Failure = tl::unexpected<Error>;

// Success, for coroutines: `co_return ok();`.
inline Result<> ok() { return {}; }

template <class... Parts>
Failure fail(Code code, const Parts&... parts) {
  return Failure(Error{code, cat(parts...)});
}

// A failed system call: the parts say what was tried, and errno's text follows.
template <class... Parts>
Failure fail_errno(const Parts&... parts) {
  const int number = errno;
  return Failure(
      Error{Code::internal, cat(parts..., ": ", std::strerror(number)), Executed::no, number});
}

// The same error, with what was being done in front of its message.
template <class... Parts>
Failure fail_within(Error error, const Parts&... parts) {
  error.message = cat(parts..., ": ", error.message);
  return Failure(std::move(error));
}

}  // namespace dsec

#define DSEC_TRY_WITH(leave, name, ...)                      \
  auto name##_result = (__VA_ARGS__);                        \
  if (!name##_result) {                                      \
    leave ::dsec::Failure(std::move(name##_result.error())); \
  }                                                          \
  auto& name = *name##_result

#define DSEC_CHECK_WITH(leave, ...)                             \
  do {                                                          \
    auto checked_result = (__VA_ARGS__);                        \
    if (!checked_result) {                                      \
      leave ::dsec::Failure(std::move(checked_result.error())); \
    }                                                           \
  } while (false)

// Declares `name` as the value of a Result, or returns its error.
#define DSEC_TRY(name, ...) DSEC_TRY_WITH(return, name, __VA_ARGS__)
#define DSEC_CO_TRY(name, ...) DSEC_TRY_WITH(co_return, name, __VA_ARGS__)

// Returns the error of a Result, and drops its value.
#define DSEC_CHECK(...) DSEC_CHECK_WITH(return, __VA_ARGS__)
#define DSEC_CO_CHECK(...) DSEC_CHECK_WITH(co_return, __VA_ARGS__)

// Returns errno as an error if a system call gives a negative number.
#define DSEC_SYS(call, ...)                   \
  do {                                        \
    if ((call) < 0) {                         \
      return ::dsec::fail_errno(__VA_ARGS__); \
    }                                         \
  } while (false)
