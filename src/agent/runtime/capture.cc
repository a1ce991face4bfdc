#include "agent/runtime/capture.h"

#include <algorithm>
#include <utility>

#include "base/text.h"

namespace dsec::agent {
namespace {

constexpr size_t kLongestFragment = 3;

void fill(std::string& buffer, size_t limit, std::string_view& bytes) {
  const std::string_view taken = bytes.substr(0, limit - buffer.size());
  buffer += taken;
  bytes.remove_prefix(taken.size());
}

// Nothing if the text is not UTF-8 even without a fragment at that end.
std::optional<std::string_view> without_fragment(std::string_view text, bool at_front) {
  for (size_t cut = 0; cut <= std::min(kLongestFragment, text.size()); ++cut) {
    const std::string_view rest = text.substr(at_front ? cut : 0, text.size() - cut);
    if (is_utf8(rest)) {
      return rest;
    }
  }
  return std::nullopt;
}

}  // namespace

void Capture::add(std::string_view bytes) {
  total_ += bytes.size();
  fill(head_, head_limit_, bytes);
  fill(tail_, tail_limit_, bytes);
  bytes.remove_prefix(bytes.size() - std::min(bytes.size(), tail_limit_));
  while (!bytes.empty()) {
    const size_t copied = bytes.copy(tail_.data() + tail_start_, tail_limit_ - tail_start_);
    bytes.remove_prefix(copied);
    tail_start_ = (tail_start_ + copied) % tail_limit_;
  }
}

std::string Capture::take() {
  std::string head = std::move(head_);
  std::string tail = std::move(tail_);
  std::rotate(tail.begin(), tail.begin() + static_cast<ptrdiff_t>(tail_start_), tail.end());
  if (truncated()) {
    const auto whole_head = without_fragment(head, false);
    const auto whole_tail = without_fragment(tail, true);
    if (whole_head && whole_tail) {
      return cat(*whole_head, *whole_tail);
    }
  }
  return std::move(head) + tail;
}

}  // namespace dsec::agent
