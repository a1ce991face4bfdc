// The worker's side of a waiting Python interpreter, whose forks run the calls. See zygote.py.
#pragma once

#include "agent/fncall/spare.h"

namespace dsec::agent {

struct Exit {
  int wait_status = 0;
  uint64_t peak_memory_bytes = 0;
};

class Zygote {
 public:
  // Returns once the modules are loaded. After a failure, the caller ends what is left.
  static Result<Zygote> start(Bench& bench, const protocol::Prepare& request);

  Result<Spare> fork_spare() const;
  static std::string orders(const protocol::Call& call);

  // It is readable once the fork has ended, or the zygote has.
  int socket() const { return socket_.get(); }
  Result<Exit> read_exit() const;

  pid_t pid() const { return pid_; }
  // A preloaded module may have started some.
  uint64_t count_threads() const;

 private:
  // The numbers of a report that starts with `word`.
  Result<std::vector<uint32_t>> receive(std::string_view word, size_t count) const;

  pid_t pid_ = 0;
  Fd socket_;
};

}  // namespace dsec::agent
