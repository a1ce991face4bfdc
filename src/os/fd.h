// The move-only owner of a file descriptor.
#pragma once

#include <unistd.h>

#include <utility>

#include "base/result.h"

namespace dsec {

class Fd {
 public:
  Fd() = default;
  explicit Fd(int number) : number_(number) {}
  Fd(Fd&& other) noexcept : number_(other.release()) {}
  Fd& operator=(Fd&& other) noexcept {
    reset(other.release());
    return *this;
  }
  ~Fd() { reset(); }

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }
  int release() { return std::exchange(number_, -1); }

  void reset(int number = -1) {
    if (number_ >= 0) {
      close(number_);
    }
    number_ = number;
  }

 private:
  int number_ = -1;
};

// Owns what a system call returned, or reports its errno after the given words.
template <class... Parts>
Result<Fd> own_fd(long number, const Parts&... what) {
  if (number < 0) {
    return fail_errno(what...);
  }
  return Fd(static_cast<int>(number));
}

}  // namespace dsec
