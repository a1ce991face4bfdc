// A home's record of which node has each key of its buckets. It does no I/O.
#pragma once

#include <span>
#include <unordered_map>

#include "base/units.h"
#include "cluster/roster.h"

namespace dsec::cluster {

class KeyTable {
 public:
  struct Place {
    NodeId node = 0;
    bool is_confirmed = false;  // The node has said that it has it.
    Deadline noted_at;
  };

  // One node's hashes, each with its KeyRank.
  struct Listing {
    NodeId node = 0;
    std::vector<uint64_t> hashes;
  };

  // The view in which its keys were collected. Nothing, if another node may have placed one since.
  std::optional<int64_t> ballot_of(size_t bucket, NodeId self, const Roster& roster) const;
  // Collecting again forgets the keys that their nodes have forgotten.
  bool is_due(size_t bucket, Deadline now) const;
  void drop(size_t bucket) { buckets_.erase(bucket); }

  // Takes in what every node that is not lost said, when asked at `began`. It also drops the
  // buckets of which this is no longer the home.
  void collect(std::span<const uint64_t> buckets, std::span<const Listing> listings, NodeId self,
               const Roster& roster, Deadline began);

  std::optional<Place> find(uint64_t hash) const;
  // These do nothing in a bucket that has been dropped.
  void note(uint64_t hash, Place place);
  void erase(uint64_t hash);

  size_t size() const;

 private:
  struct Bucket {
    int64_t ballot = 0;
    Deadline collected_at;
    std::unordered_map<uint64_t, Place> places;
  };

  std::unordered_map<size_t, Bucket> buckets_;
};

}  // namespace dsec::cluster
