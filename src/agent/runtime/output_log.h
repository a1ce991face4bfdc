// The recent output of a background process, both streams in the order read.
#pragma once

#include <deque>

#include "agent/protocol/messages.h"

namespace dsec::agent {

class OutputLog {
 public:
  void add(bool is_stderr, std::string_view bytes);

  // The piece that starts at `offset`, or the oldest kept if that one is gone.
  std::optional<protocol::Output> piece_at(uint64_t offset) const;

  // Keeps at least 1 MiB, and all that a reader at `offset` has yet to get, with 1 MiB before
  // it in case that dies in a socket. True if the reader is not so far behind that writing
  // must wait. With no reader, give UINT64_MAX.
  bool make_room(uint64_t offset);

 private:
  std::deque<protocol::Output> pieces_;
  uint64_t end_ = 0;
};

}  // namespace dsec::agent
