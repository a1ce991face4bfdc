#include "agent/runtime/output_log.h"

#include <algorithm>

namespace dsec::agent {
namespace {

constexpr size_t kKept = kMiB;
constexpr size_t kPieceSize = 32 * kKiB;
// Reached only by a process that switches between its streams every few bytes.
constexpr size_t kMostPieces = 32'000;

uint64_t end_of(const protocol::Output& piece) { return piece.offset + piece.bytes.size(); }

}  // namespace

void OutputLog::add(bool is_stderr, std::string_view bytes) {
  if (bytes.empty()) {
    return;
  }
  if (pieces_.empty() || pieces_.back().is_stderr != is_stderr ||
      pieces_.back().bytes.size() >= kPieceSize) {
    pieces_.push_back({is_stderr, end_, {}});
  }
  pieces_.back().bytes += bytes;
  end_ += bytes.size();
}

std::optional<protocol::Output> OutputLog::piece_at(uint64_t offset) const {
  const auto piece = std::ranges::upper_bound(pieces_, offset, {}, end_of);
  if (piece == pieces_.end()) {
    return std::nullopt;
  }
  const uint64_t start = std::max(offset, piece->offset);
  return protocol::Output{piece->is_stderr, start, piece->bytes.substr(start - piece->offset)};
}

bool OutputLog::make_room(uint64_t offset) {
  const uint64_t read = std::min(offset, end_);
  while (!pieces_.empty() && end_of(pieces_.front()) <= read &&
         (end_of(pieces_.front()) + kKept <= read || pieces_.size() > kMostPieces)) {
    pieces_.pop_front();
  }
  return end_ - read < kKept && pieces_.size() <= kMostPieces;
}

}  // namespace dsec::agent
