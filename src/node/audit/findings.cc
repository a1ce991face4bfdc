#include "node/audit/findings.h"

#include <algorithm>

#include "base/log.h"

namespace dsec {
namespace {

constexpr size_t kRecentActs = 16;
constexpr std::string_view kRestOfKind = "more of this kind, which are not listed";

bool is_about_traffic(audit::FindingKind kind) {
  using enum audit::FindingKind;
  return kind == denied_connection || kind == port_scan || kind == flood;
}

void remember(std::deque<Act>& acts, Act act) {
  if (acts.size() == kRecentActs) {
    acts.pop_front();
  }
  acts.push_back(std::move(act));
}

}  // namespace

bool is_act(trajectory::Kind kind) {
  using trajectory::Kind;
  constexpr Kind kPassive[] = {Kind::create,     Kind::memo,     Kind::model, Kind::snapshot,
                               Kind::checkpoint, Kind::rollback, Kind::fork,  Kind::pause,
                               Kind::resume,     Kind::stop,     Kind::exit,  Kind::screenshot};
  return kind <= Kind::mouse && std::ranges::count(kPassive, kind) == 0;
}

const Act* act_at(const std::deque<Act>& acts, int64_t unix_us) {
  const Act* begun = nullptr;
  const Act* running = nullptr;
  for (const Act& act : acts) {
    if (act.began_us <= unix_us) {
      begun = &act;
      running = unix_us <= act.ended_us ? &act : running;
    }
  }
  return running != nullptr ? running : begun;
}

int64_t unix_micros() { return std::chrono::system_clock::now().time_since_epoch() / 1us; }

void Findings::note_began(const Sandbox& sandbox, uint64_t index, const std::string& step,
                          bool shares_network) {
  if (sandbox.live()) {
    remember(recent_[sandbox.record.serial], {.index = index,
                                              .step = step,
                                              .began_us = unix_micros(),
                                              .shares_network = shares_network});
  }
}

void Findings::note_ended(const Sandbox& sandbox, uint64_t index) {
  if (const auto found = recent_.find(sandbox.record.serial); found != recent_.end()) {
    for (Act& act : found->second) {
      act.ended_us = act.index == index ? unix_micros() : act.ended_us;
    }
  }
}

void Findings::report(const SandboxPtr& sandbox, audit::FindingKind kind, std::string detail,
                      int64_t at_unix_ms, uint64_t count) {
  const auto is_verifiers = [at_us = at_unix_ms * 1000](const Act& act) {
    return act.shares_network && act.began_us <= at_us && at_us <= act.ended_us;
  };
  const auto recent = recent_.find(sandbox->record.serial);
  if (is_about_traffic(kind) && recent != recent_.end() &&
      std::ranges::any_of(recent->second, is_verifiers)) {
    return;
  }
  // The end of that millisecond, since a step begins before what it causes.
  report(sandbox, {kind, std::move(detail), at_unix_ms * 1000 + 999, count});
}

void Findings::report(const SandboxPtr& sandbox, audit::Sighting sighting) {
  if (sandbox->record.serial == 0) {
    return;  // Its steps are being run again after a move, and their findings came with it.
  }
  const trajectory::Secrets secrets{api_key_, sandbox->secret};
  secrets.hide(sighting.detail);
  sighting.detail = to_utf8(std::string_view(sighting.detail).substr(0, kLongestDetail));
  std::shared_ptr<Queue>& slot = queues_[sandbox->record.serial];
  const bool is_draining = slot != nullptr;
  slot = is_draining ? slot : std::make_shared<Queue>();
  const auto queue = slot;

  auto& waiting = queue->sightings;
  const auto is_alike = [&](const audit::Sighting& other) { return other.kind == sighting.kind; };
  if (std::ranges::count_if(waiting, is_alike) > 4 * kMostOfAKind) {
    std::find_if(waiting.rbegin(), waiting.rend(), is_alike)->count += sighting.count;
    return;
  }
  waiting.push_back(std::move(sighting));
  if (!is_draining) {
    spawn(drain(sandbox, queue));
  }
}

Task<> Findings::drain(SandboxPtr sandbox, std::shared_ptr<Queue> queue) {
  co_await let_others_run();  // What is reported together is written together.
  while (!queue->sightings.empty()) {
    const std::vector<audit::Sighting> batch = std::exchange(queue->sightings, {});
    const std::vector<Act> acts = co_await place(sandbox, batch);
    const auto write = [&] {
      return store_.database().transact([&]() -> Result<> {
        for (size_t number = 0; number < batch.size(); ++number) {
          DSEC_CHECK(add(sandbox->record.serial, batch[number], acts[number]));
        }
        return {};
      });
    };
    if (const auto written = co_await store_.run(write); !written) {
      log_warning("findings of sandbox ", sandbox->record.id,
                  " are lost: ", written.error().message);
      queue->result = written;
    }
  }
  queues_.erase(sandbox->record.serial);
  queue->emptied.set();
}

// What is older than the steps in memory is looked up in the log. Before any step, it is the
// create's.
Task<std::vector<Act>> Findings::place(SandboxPtr sandbox,
                                       const std::vector<audit::Sighting>& sightings) {
  std::vector<Act> acts(sightings.size());
  std::vector<size_t> older;
  const auto recent = recent_.find(sandbox->record.serial);
  for (size_t number = 0; number < sightings.size(); ++number) {
    const Act* act =
        recent == recent_.end() ? nullptr : act_at(recent->second, sightings[number].at_us);
    if (act != nullptr) {
      acts[number] = *act;
    } else {
      older.push_back(number);
    }
  }
  const Trajectories::Render visit = [&](const trajectory::Entry& entry, std::string&) {
    const trajectory::Intent& intent = entry.intent;
    for (const size_t number : older) {
      if (is_act(intent.kind) && sql(intent.at_ms) * 1000 <= sightings[number].at_us) {
        acts[number] = {entry.index, intent.step};
      }
    }
    return ok();
  };
  const Trajectories::Sink nowhere = [](std::string_view) -> Task<Result<>> { co_return ok(); };
  if (!older.empty()) {
    co_await trajectories_.stream(sandbox, 0, visit, nowhere);
  }
  co_return acts;
}

Result<> Findings::add(int64_t serial, const audit::Sighting& sighting, const Act& act) {
  Database& database = store_.database();
  int64_t of_kind = 0;
  bool is_known = false;
  bool is_repeat = false;
  int64_t rest_at = -1;
  DSEC_CHECK(database.run("SELECT entry, detail FROM findings WHERE sandbox = ? AND kind = ?",
                          {serial, sql(sighting.kind)}, [&](const Row& row) {
                            const bool is_same = row.bytes(1) == sighting.detail;
                            ++of_kind;
                            is_known = is_known || is_same;
                            is_repeat = is_repeat || (is_same && row.number(0) == sql(act.index));
                            rest_at = row.bytes(1) == kRestOfKind ? row.number(0) : rest_at;
                            return true;
                          }));
  if (sighting.once && is_known) {
    return {};
  }
  const bool fits = is_repeat || of_kind < kMostOfAKind;
  // Nothing is added for a sandbox that has been forgotten, or from before its set-up ended.
  return database.run(
      "INSERT INTO findings SELECT serial, ?2, ?3, ?4, ?5, ?6 / 1000, ?7 FROM sandboxes "
      "WHERE serial = ?1 AND NOT EXISTS (SELECT 1 FROM audits WHERE sandbox = ?1 AND "
      "begun_at_us > ?6) ON CONFLICT DO UPDATE SET count = count + ?7",
      {serial, sql(sighting.kind), fits || rest_at < 0 ? sql(act.index) : rest_at,
       fits ? std::string_view(sighting.detail) : kRestOfKind, act.step, sighting.at_us,
       sql(std::min<uint64_t>(sighting.count, UINT32_MAX))});
}

Task<Result<>> Findings::settle(SandboxPtr sandbox) {
  for (const Flush& flush : sources_) {
    co_await flush(sandbox);
  }
  co_return co_await until_stored(sandbox);
}

Task<Result<>> Findings::until_stored(SandboxPtr sandbox) {
  const auto found = queues_.find(sandbox->record.serial);
  if (found == queues_.end()) {
    co_return ok();
  }
  // A source that never rests keeps the queue from emptying, and what came first is stored by then.
  const auto queue = found->second;
  co_await queue->emptied.wait(after(5s));
  co_return queue->result;
}

Task<Result<std::vector<Finding>>> Findings::read(SandboxPtr sandbox) {
  DSEC_CO_CHECK(co_await settle(sandbox));
  std::vector<Finding> findings;
  const auto select = [&] {
    return store_.database().run(
        "SELECT kind, detail, step, entry, at_ms, count FROM findings WHERE sandbox = ? "
        "ORDER BY entry, kind, detail",
        {sandbox->record.serial}, [&](const Row& row) {
          findings.push_back({static_cast<audit::FindingKind>(row.number(0)),
                              std::string(row.bytes(1)), std::string(row.bytes(2)),
                              static_cast<uint64_t>(row.number(3)), row.number(4),
                              static_cast<uint64_t>(row.number(5))});
          return true;
        });
  };
  DSEC_CO_CHECK(co_await store_.run_short(select));
  co_return findings;
}

}  // namespace dsec
