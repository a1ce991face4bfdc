#include "cluster/key_table.h"

#include "node/key_index.h"

namespace dsec::cluster {
namespace {

constexpr Duration kCollectEvery = 1h;
// No create takes this long to reach its node.
constexpr Duration kLongestFlight = 10min;
constexpr Duration kLossRemembered = 7 * 24h;
constexpr uint64_t kRankBits = 3;

}  // namespace

std::optional<int64_t> KeyTable::ballot_of(size_t bucket, NodeId self, const Roster& roster) const {
  const auto found = buckets_.find(bucket);
  if (found == buckets_.end() || !roster.has_been_home(self, bucket, found->second.ballot)) {
    return std::nullopt;
  }
  return found->second.ballot;
}

bool KeyTable::is_due(size_t bucket, Deadline now) const {
  const auto found = buckets_.find(bucket);
  return found == buckets_.end() || now > found->second.collected_at + kCollectEvery;
}

void KeyTable::collect(std::span<const uint64_t> buckets, std::span<const Listing> listings,
                       NodeId self, const Roster& roster, Deadline began) {
  std::erase_if(buckets_, [&](const auto& entry) { return !ballot_of(entry.first, self, roster); });
  for (const uint64_t number : buckets) {
    Bucket& bucket = buckets_[number];
    bucket.ballot = roster.view();
    bucket.collected_at = began;
    std::erase_if(bucket.places, [&](const auto& entry) {
      const Place& place = entry.second;
      return place.noted_at + (roster.is_lost(place.node) ? kLossRemembered : kLongestFlight) <
             began;
    });
  }
  for (const KeyRank rank : {KeyRank::live, KeyRank::stopped, KeyRank::cut_off}) {
    for (const Listing& listing : listings) {
      for (const uint64_t ranked : listing.hashes) {
        const auto bucket = buckets_.find(bucket_of(ranked));
        if ((ranked & kRankBits) == static_cast<uint64_t>(rank) && bucket != buckets_.end()) {
          bucket->second.places.try_emplace(ranked & ~kRankBits,
                                            Place{listing.node, true, began - kLongestFlight});
        }
      }
    }
  }
}

std::optional<KeyTable::Place> KeyTable::find(uint64_t hash) const {
  const auto bucket = buckets_.find(bucket_of(hash));
  if (bucket == buckets_.end()) {
    return std::nullopt;
  }
  const auto place = bucket->second.places.find(hash);
  return place == bucket->second.places.end() ? std::nullopt : std::optional(place->second);
}

void KeyTable::note(uint64_t hash, Place place) {
  if (const auto bucket = buckets_.find(bucket_of(hash)); bucket != buckets_.end()) {
    bucket->second.places[hash] = place;
  }
}

void KeyTable::erase(uint64_t hash) {
  if (const auto bucket = buckets_.find(bucket_of(hash)); bucket != buckets_.end()) {
    bucket->second.places.erase(hash);
  }
}

size_t KeyTable::size() const {
  size_t count = 0;
  for (const auto& [number, bucket] : buckets_) {
    count += bucket.places.size();
  }
  return count;
}

}  // namespace dsec::cluster
