#include "agent/runtime/output_log.h"

#include <algorithm>

namespace dsec::agent {
namespace {

constexpr size_t kKept = kMiB;
constexpr size_t kPieceSize = 32 * kKiB;
constexpr size_t kPieceOverhead = sizeof(protocol::Output);

uint64_t end_of(const protocol::Output& piece) { return piece.offset + piece.bytes.size(); }

}  // namespace

void OutputLog::add(bool is_stderr, std::string_view bytes) {
  if (bytes.empty()) {
    return;
  }
  if (pieces_.empty() || pieces_.back().is_stderr != is_stderr ||
      pieces_.back().bytes.size() >= kPieceSize) {
    pieces_.push_back({is_stderr, end_, {}});
    held_ += kPieceOverhead;
  }
  pieces_.back().bytes += bytes;
  end_ += bytes.size();
  held_ += bytes.size();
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
  while (!pieces_.empty()) {
    const size_t oldest = pieces_.front().bytes.size() + kPieceOverhead;
    if (held_ - oldest < kKept) {
      return true;
    }
    if (end_of(pieces_.front()) > offset) {
      return false;
    }
    held_ -= oldest;
    pieces_.pop_front();
  }
  return true;
}

}  // namespace dsec::agent
