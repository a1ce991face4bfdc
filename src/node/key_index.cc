#include "node/key_index.h"

#include "base/crypto.h"

namespace dsec {
namespace {

// From the columns state and stop_reason.
KeyRank rank_in(const Row& row, int column) {
  const Record record{.state = static_cast<State>(row.number(column)),
                      .stop_reason = static_cast<StopReason>(row.number(column + 1))};
  if (record.is_live()) {
    return KeyRank::live;
  }
  return record.was_cut_off() ? KeyRank::cut_off : KeyRank::stopped;
}

}  // namespace

uint64_t key_hash(std::string_view job, std::string_view key, std::string_view private_network) {
  if (key.empty() && private_network.empty()) {
    return 0;
  }
  const std::string name =
      private_network.empty() ? cat("key ", key) : cat("network ", private_network);
  return std::max<uint64_t>(hash64(cat(job.size(), ' ', job, name)) >> 3, 1) << 2;
}

Task<Result<std::vector<uint64_t>>> KeyIndex::list(const std::vector<uint64_t>& buckets) {
  std::vector<uint64_t> hashes;
  const Database::RowVisitor take = [&](const Row& row) {
    hashes.push_back(static_cast<uint64_t>(row.number(0)) | static_cast<uint64_t>(rank_in(row, 1)));
    return true;
  };
  // In short turns, so that commands get theirs in between.
  for (size_t next = 0; next < buckets.size();) {
    const auto select = [&]() -> Result<> {
      for (const Deadline until = after(5ms); next < buckets.size() && Clock::now() < until;
           ++next) {
        const uint64_t first = (buckets[next] % kBuckets) << kBucketShift;
        DSEC_CHECK(store_.database().run(
            "SELECT key_hash, state, stop_reason FROM sandboxes WHERE key_hash BETWEEN ?1 AND ?2 "
            "UNION ALL SELECT key_hash, ?3, 0 FROM hosted WHERE key_hash BETWEEN ?1 AND ?2",
            {sql(first), sql(first + ((uint64_t{1} << kBucketShift) - 1)), sql(State::running)},
            take));
      }
      return {};
    };
    DSEC_CO_CHECK(co_await store_.run(select));
  }
  co_return hashes;
}

Task<Result<bool>> KeyIndex::holds(uint64_t hash, const std::string& key, bool is_durable) {
  bool is_held = false;
  const auto select = [&] {
    return store_.database().run(
        "SELECT key, state, stop_reason FROM sandboxes WHERE key_hash = ?1 "
        "UNION ALL SELECT key, ?2, 0 FROM hosted WHERE key_hash = ?1",
        {sql(hash), sql(State::running)}, [&](const Row& row) {
          const KeyRank rank = rank_in(row, 1);
          const bool is_same = !key.empty() && row.bytes(0) == key;
          is_held = rank == KeyRank::live || (is_same && !(is_durable && rank == KeyRank::cut_off));
          return !is_held;
        });
  };
  DSEC_CO_CHECK(co_await store_.run_short(select));
  co_return is_held;
}

}  // namespace dsec
