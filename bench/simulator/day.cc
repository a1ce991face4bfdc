#include "day.h"

#include "cluster/key_table.h"
#include "fleet.h"
#include "node/journal.h"
#include "node/key_index.h"
#include "os/tree.h"

namespace dsec::simulator {
namespace {

using namespace cluster;

constexpr int kStepsEach = 10;
constexpr size_t kOutputBytes = 500;

struct Holder {
  KeyTable table;
  std::deque<std::pair<Deadline, uint64_t>> stopped;  // The keys that its database would have.
};

int64_t millis_of(Deadline time) { return time.time_since_epoch() / 1ms; }

// As Homes::collect does, for all homes at once.
void collect(std::vector<Holder>& holders, const Roster& roster, Deadline now) {
  std::vector<std::vector<KeyTable::Listing>> listings(
      holders.size(), std::vector<KeyTable::Listing>(holders.size()));
  std::vector<std::vector<uint64_t>> buckets(holders.size());
  for (size_t bucket = 0; bucket < kBuckets; ++bucket) {
    buckets[roster.home_of(bucket).value_or(0)].push_back(bucket);
  }
  for (NodeId id = 0; id < holders.size(); ++id) {
    for (const auto& [when, hash] : holders[id].stopped) {
      KeyTable::Listing& listing = listings[roster.home_of(bucket_of(hash)).value_or(0)][id];
      listing.node = id;
      listing.hashes.push_back(hash | static_cast<uint64_t>(KeyRank::stopped));
    }
  }
  for (NodeId id = 0; id < holders.size(); ++id) {
    holders[id].table.collect(buckets[id], listings[id], id, roster, now);
  }
}

Result<> live_one(Journal& journal, size_t number, Deadline now) {
  const auto sandbox = std::make_shared<Sandbox>();
  sandbox->record = {.id = cat("sb-", number),
                     .job = "day",
                     .key = cat("rollout-", number),
                     .state = State::running};
  DSEC_CHECK(journal.enrol({sandbox}));
  for (int step = 0; step < kStepsEach; ++step) {
    DSEC_TRY(index, journal.begin(*sandbox,
                                  {.kind = trajectory::Kind::command, .step = cat("turn-", step)}));
    DSEC_CHECK(journal.conclude(*sandbox, index, {.bytes = std::string(kOutputBytes, 'x')}));
  }
  DSEC_CHECK(journal.stop(*sandbox, StopReason::deleted, millis_of(now)));
  return journal.forget_some(millis_of(now)).transform([](size_t) {});
}

Result<Stored> measure(StateStore& store, const std::vector<Holder>& holders) {
  Stored stored;
  for (const Holder& holder : holders) {
    stored.keys += holder.table.size();
  }
  DSEC_CHECK(store.database().run(
      "SELECT (SELECT count(*) FROM sandboxes), (SELECT count(*) FROM steps), "
      "page_count * page_size FROM pragma_page_count, pragma_page_size",
      {}, [&](const Row& row) {
        stored = {stored.keys, static_cast<uint64_t>(row.number(0)),
                  static_cast<uint64_t>(row.number(1)), static_cast<uint64_t>(row.number(2))};
        return false;
      }));
  // The server has a task for this.
  DSEC_CHECK(
      store.database().run("PRAGMA wal_checkpoint(TRUNCATE)", {}, [](const Row&) { return true; }));
  DSEC_TRY(logs, measure_tree(store.directory(), "logs"));
  stored.bytes += logs;
  return stored;
}

}  // namespace

Result<std::vector<Stored>> run_day(size_t nodes, size_t lifecycles, Duration retention,
                                    const std::string& directory) {
  DSEC_TRY(store, StateStore::open(directory));
  DSEC_TRY(journal, Journal::open(*store, {.retention_s = retention / 1s}, "no key"));
  const RosterPtr roster = roster_of(nodes, 1);
  std::vector<Holder> holders(nodes);
  std::vector<Stored> hours;
  Deadline now = Deadline() + 24h;
  for (size_t number = 0; hours.size() < 24;) {
    collect(holders, *roster, now);
    for (size_t count = 0; count < lifecycles / 24; ++count, ++number) {
      now += Duration(24h) / lifecycles;
      const uint64_t hash = key_hash("day", cat("rollout-", number));
      const auto owner = static_cast<NodeId>(mixed(number) % nodes);
      holders[roster->home_of(bucket_of(hash)).value_or(0)].table.note(hash, {owner, true, now});
      auto& stopped = holders[owner].stopped;
      stopped.emplace_back(now, hash);
      while (stopped.front().first + retention < now) {
        stopped.pop_front();
      }
      if (owner == 0) {
        DSEC_CHECK(live_one(*journal, number, now));
      }
    }
    DSEC_TRY(stored, measure(*store, holders));
    hours.push_back(stored);
  }
  return hours;
}

}  // namespace dsec::simulator
