#include "cluster/homes.h"

#include "async/lanes.h"

namespace dsec::cluster {

Task<Result<int64_t>> Homes::open(size_t bucket) {
  DSEC_CO_CHECK(membership_.check_in_touch());
  const NodeId self = membership_.self();
  if (membership_.roster()->home_of(bucket) != self) {
    co_await membership_.catch_up();
  }
  while (membership_.roster()->home_of(bucket) == self) {
    if (const auto ballot = table_.ballot_of(bucket, self, *membership_.roster())) {
      if (table_.is_due(bucket, Clock::now()) && Clock::now() >= may_collect_again_at_) {
        may_collect_again_at_ = after(1min);
        spawn(collect_again());
      }
      co_return *ballot;
    }
    if (collecting_.is_taken()) {
      co_await collecting_.until_free();
    } else {
      co_await collect(false);
    }
    if (failure_ && !table_.ballot_of(bucket, self, *membership_.roster())) {
      co_return fail_within(*failure_, "find the key");
    }
  }
  co_return fail(Code::node_unavailable, "the key's home is changing; try again");
}

Task<> Homes::collect_again() {
  co_await collecting_.until_free();
  co_await collect(true);
}

Task<Result<>> Homes::collect(bool again) {
  const Exclusion::Turn turn(collecting_);
  const RosterPtr roster = membership_.roster();
  const NodeId self = membership_.self();
  const Deadline began = Clock::now();
  KeysWanted wanted{static_cast<uint64_t>(roster->view())};
  for (size_t bucket = 0; bucket < kBuckets; ++bucket) {
    if (roster->home_of(bucket) == self && (again || !table_.ballot_of(bucket, self, *roster))) {
      wanted.buckets.push_back(bucket);
    }
  }
  const std::string request = wire::encode_fields(wanted);
  const std::vector<NodeId> nodes = roster->standing();
  std::vector<KeyTable::Listing> listings(nodes.size());
  std::optional<Error> failure;
  const std::function<Task<>(size_t)> ask = [&](size_t index) -> Task<> {
    const auto held = co_await peers_.ask<KeysHeld>(nodes[index], "keys", request);
    failure = held ? failure : held.error();
    listings[index].node = nodes[index];
    for (std::string_view rest = held ? std::string_view(held->hashes) : "";
         const auto hash = wire::take_varint(rest);) {
      listings[index].hashes.push_back(*hash);
    }
  };
  co_await in_lanes(nodes.size(), 32, ask);
  failure_ = failure;
  if (failure) {
    co_return Failure(*failure);
  }
  table_.collect(wanted.buckets, listings, self, *roster, began);
  co_return ok();
}

Task<Result<KeysHeld>> Homes::promise(const KeysWanted& wanted) {
  KeysHeld held;
  for (const uint64_t number : wanted.buckets) {
    const size_t bucket = number % kBuckets;
    least_ballots_[bucket] = std::max(least_ballots_[bucket], wanted.ballot);
    for (auto hash = arriving_.lower_bound(uint64_t{bucket} << kBucketShift);
         hash != arriving_.end() && bucket_of(*hash) == bucket; ++hash) {
      wire::put_varint(held.hashes, *hash | static_cast<uint64_t>(KeyRank::live));
    }
  }
  DSEC_CO_TRY(stored, co_await index_.list(wanted.buckets));
  for (const uint64_t hash : stored) {
    wire::put_varint(held.hashes, hash);
  }
  co_return held;
}

// A restart forgets the promises, and the roster then stands in for them.
bool Homes::accepts(const Errand& offer) const {
  const size_t bucket = bucket_of(offer.order.hash) % kBuckets;
  const Roster& roster = *membership_.roster();
  const auto ballot = static_cast<int64_t>(offer.ballot);
  return offer.ballot >= least_ballots_[bucket] &&
         (roster.view() < ballot || roster.has_been_home(offer.from, bucket, ballot));
}

}  // namespace dsec::cluster
