// Keeps a key to one node, with no write to etcd.
//
// Each bucket of keys has a home, through which all its creates go. A new home first collects the
// bucket from every node. A node that has answered it takes no more offers from an earlier home, so
// what the home has collected stays whole, however slow or confused that one is.
#pragma once

#include "async/exclusion.h"
#include "cluster/key_table.h"
#include "cluster/peers.h"
#include "node/key_index.h"

namespace dsec::cluster {

// These two pass between nodes in wire form.
struct KeysWanted {
  uint64_t ballot = 0;
  std::vector<uint64_t> buckets;
  DSEC_WIRE(ballot, buckets)
};

struct KeysHeld {
  std::string hashes;  // Varints. A list could not hold so many.
  DSEC_WIRE(hashes)
};

class Homes {
 public:
  Homes(Membership& membership, Peers& peers, KeyIndex& index)
      : membership_(membership), peers_(peers), index_(index), least_ballots_(kBuckets) {}

  // As the home. Gives the ballot that its offers carry, with no suspension since it held.
  Task<Result<int64_t>> open(size_t bucket);
  KeyTable& table() { return table_; }

  // As any node.
  Task<Result<KeysHeld>> promise(const KeysWanted& wanted);
  bool accepts(const Errand& offer) const;
  // The hashes of the offers that it has taken, and not yet answered.
  std::multiset<uint64_t>& arriving() { return arriving_; }

 private:
  Task<Result<>> collect(bool again);
  Task<> collect_again();

  Membership& membership_;
  Peers& peers_;
  KeyIndex& index_;
  KeyTable table_;
  Exclusion collecting_;
  std::optional<Error> failure_;  // Of the last collection.
  Deadline may_collect_again_at_;
  std::vector<uint64_t> least_ballots_;
  std::multiset<uint64_t> arriving_;
};

}  // namespace dsec::cluster
