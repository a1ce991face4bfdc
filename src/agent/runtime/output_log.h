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

  // Drops old pieces that end by `offset`, while the log is over its size. True if it has room.
  bool make_room(uint64_t offset);

 private:
  std::deque<protocol::Output> pieces_;
  uint64_t end_ = 0;
  size_t held_ = 0;
};

}  // namespace dsec::agent
