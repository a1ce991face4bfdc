// The lock that lets one server at a time use a state directory.
#pragma once

#include "os/fd.h"

namespace dsec::cli {

class ServerLock {
 public:
  static Result<ServerLock> open(const std::string& state_directory);

  // False if another process has it. It is then held for as long as this object lives.
  bool try_take();

  // The process that has it, or zero.
  pid_t holder() const;

 private:
  Fd file_;
};

}  // namespace dsec::cli
