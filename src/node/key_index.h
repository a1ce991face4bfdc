// The keys that this node has, by hash, for the nodes of a cluster that are their homes.
#pragma once

#include "node/state_store.h"

namespace dsec {

// Its top bit and its two lowest are zero. The members of a private network share one, so that they
// share a node. Zero for a sandbox with neither a key nor such a network.
uint64_t key_hash(std::string_view job, std::string_view key,
                  std::string_view private_network = {});

constexpr unsigned kBucketShift = 51;
constexpr size_t kBuckets = size_t{1} << (63 - kBucketShift);
inline size_t bucket_of(uint64_t hash) { return hash >> kBucketShift; }

// In a listed hash's two lowest bits. Of two nodes that have a key, the higher counts.
enum class KeyRank : uint8_t { cut_off, stopped, live };

class KeyIndex {
 public:
  explicit KeyIndex(StateStore& store) : store_(store) {}

  Task<Result<std::vector<uint64_t>>> list(const std::vector<uint64_t>& buckets);

  // Whether a create belongs here, and nowhere else. A durable one that was cut off goes on
  // anywhere.
  Task<Result<bool>> holds(uint64_t hash, const std::string& key, bool is_durable);

 private:
  StateStore& store_;
};

}  // namespace dsec
