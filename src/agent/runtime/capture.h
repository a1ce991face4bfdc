// Keeps the head and the tail of a stream of any length, in bounded memory.
#pragma once

#include <cstdint>
#include <string>

namespace dsec::agent {

class Capture {
 public:
  explicit Capture(size_t limit) : head_limit_(limit - limit / 2), tail_limit_(limit / 2) {}

  void add(std::string_view bytes);
  uint64_t total() const { return total_; }
  bool truncated() const { return total_ > head_limit_ + tail_limit_; }

  // A cut through UTF-8 text loses the split characters too, so text stays text.
  std::string take();

 private:
  size_t head_limit_;
  size_t tail_limit_;
  std::string head_;
  std::string tail_;  // A ring, once it is full.
  size_t tail_start_ = 0;
  uint64_t total_ = 0;
};

}  // namespace dsec::agent
