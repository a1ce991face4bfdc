#include "cache/prefetch_list.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

namespace dsec::cache {
namespace {

constexpr std::string_view kFormat = "dsec-pf1";
constexpr uint8_t kFirstCredit = 2;
constexpr uint8_t kMostCredit = 3;

}  // namespace

// Each hint is a varint: its chunk, times four, plus its credit.
std::string encode_prefetch_list(const PrefetchList& list) {
  std::string bytes(kFormat);
  for (const Hint& hint : list) {
    wire::put_varint(bytes, hint.chunk << 2 | hint.credit);
  }
  return bytes;
}

PrefetchList decode_prefetch_list(std::string_view bytes, uint64_t chunk_count) {
  if (!bytes.starts_with(kFormat)) {
    return {};
  }
  bytes.remove_prefix(kFormat.size());
  PrefetchList list;
  std::unordered_set<uint64_t> seen;
  while (!bytes.empty()) {
    const uint64_t number = wire::take_varint(bytes).value_or(0);
    const Hint hint{number >> 2, static_cast<uint8_t>(number & kMostCredit)};
    if (hint.credit == 0 || hint.chunk >= chunk_count || !seen.insert(hint.chunk).second ||
        list.size() == kMostPrefetched) {
      return {};
    }
    list.push_back(hint);
  }
  return list;
}

PrefetchList learn(const PrefetchList& known, std::span<const uint64_t> read, bool over) {
  std::unordered_map<uint64_t, uint8_t> unread;
  for (const Hint& hint : known) {
    unread[hint.chunk] = hint.credit;
  }
  PrefetchList list;
  for (const uint64_t chunk : read) {
    list.push_back({chunk, unread.erase(chunk) > 0 ? kMostCredit : kFirstCredit});
  }
  for (const Hint& hint : known) {
    const auto credit = static_cast<uint8_t>(hint.credit - (over ? 1 : 0));
    if (unread.contains(hint.chunk) && credit > 0) {
      list.push_back({hint.chunk, credit});
    }
  }
  list.resize(std::min(list.size(), kMostPrefetched));
  return list;
}

std::vector<Run> plan_prefetch(const PrefetchList& list) {
  std::vector<uint64_t> chunks;
  std::unordered_map<uint64_t, size_t> ranks;
  for (const Hint& hint : list) {
    ranks[hint.chunk] = chunks.size();
    chunks.push_back(hint.chunk);
  }
  std::ranges::sort(chunks);
  std::vector<std::pair<size_t, Run>> ranked;
  for (const Run run : runs_of(chunks, kMiB / kChunkBytes)) {
    size_t rank = SIZE_MAX;
    for (uint64_t chunk = run.first; chunk < run.end; ++chunk) {
      rank = std::min(rank, ranks[chunk]);
    }
    ranked.emplace_back(rank, run);
  }
  std::ranges::sort(ranked, {}, &std::pair<size_t, Run>::first);
  std::vector<Run> runs(ranked.size());
  std::ranges::transform(ranked, runs.begin(), &std::pair<size_t, Run>::second);
  return runs;
}

}  // namespace dsec::cache
