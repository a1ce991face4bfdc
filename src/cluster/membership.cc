#include "cluster/membership.h"

#include "async/lanes.h"
#include "base/log.h"

namespace dsec::cluster {
namespace {

// Each node has a key under each of these.
constexpr std::string_view kProfiles = "live/profiles/";
constexpr std::string_view kLeases = "live/leases/";
constexpr std::string_view kStandings =
    "live/standings/";  // "lost", "joined", or "replaced" another.
constexpr std::string_view kSchedulings = "live/schedulings/";
// Written with every change of a standing. Its revision is the roster's view.
const std::string kViewKey = "live/view";

std::string_view value_at(const Mirror& mirror, const std::string& key) {
  const auto found = mirror.entries().find(key);
  return found == mirror.entries().end() ? "" : std::string_view(*found->second.value);
}

}  // namespace

Membership::Membership(Etcd& etcd, Mirror& mirror, const Settings& settings,
                       const std::string& name, Profile profile, Hooks hooks)
    : etcd_(etcd),
      mirror_(mirror),
      ttl_(std::chrono::seconds(settings.lease_s)),
      lost_after_(from_seconds(settings.lost_after_s)),
      self_{name, node_id_of(name), std::move(profile)},
      hooks_(std::move(hooks)) {
  read_roster();
  mirror_.on_change([this] {
    read_roster();
    hooks_.roster_changed();
  });
}

void Membership::read_roster() {
  std::vector<Member> members;
  const Mirror::Entries& entries = mirror_.entries();
  for (auto entry = entries.lower_bound(kProfiles);
       entry != entries.end() && entry->first.starts_with(kProfiles); ++entry) {
    Member& member = members.emplace_back();
    member.name = entry->first.substr(kProfiles.size());
    member.id = node_id_of(member.name);
    wire::decode_fields(*entry->second.value, member.profile);
    member.has_lease = entries.contains(cat(kLeases, member.name));
    member.is_lost = value_at(mirror_, cat(kStandings, member.name)) == "lost";
    member.since = mirror_.revision_of(cat(kStandings, member.name));
    for (const Scheduling scheduling : {Scheduling::cordoned, Scheduling::draining}) {
      if (value_at(mirror_, cat(kSchedulings, member.name)) == name_of(scheduling)) {
        member.scheduling = scheduling;
      }
    }
  }
  roster_ = std::make_shared<const Roster>(std::move(members), mirror_.revision_of(kViewKey));
}

Task<Result<>> Membership::catch_up() { return mirror_.catch_up(kViewKey); }

std::optional<std::string> Membership::name_if_lost(NodeId id) const {
  const Mirror::Entries& entries = mirror_.entries();
  for (auto entry = entries.lower_bound(kStandings);
       entry != entries.end() && entry->first.starts_with(kStandings); ++entry) {
    std::string name = entry->first.substr(kStandings.size());
    if (entry->second.value == "lost" && node_id_of(name) == id) {
      return name;
    }
  }
  return std::nullopt;
}

bool Membership::has_joined_before() const {
  const Member* listed = roster_->find(self_.id);
  return listed != nullptr && listed->profile.machine == self_.profile.machine;
}

bool Membership::has_replaced_another() const {
  return value_at(mirror_, cat(kStandings, self_.name)) == "replaced";
}

Result<> Membership::check_in_touch() const {
  if (!is_leased() && Clock::now() > in_touch_at_ + lost_after_) {
    return fail(Code::node_unavailable, "node ", self_.name,
                " reaches neither etcd nor most nodes, so they may have given it up; try another");
  }
  return {};
}

Task<> Membership::stay_in_touch() {
  while (true) {
    const Deadline began = Clock::now();
    in_touch_at_ = is_leased() ? began : in_touch_at_;
    const std::vector<NodeId> nodes = is_leased() ? std::vector<NodeId>() : roster_->standing();
    size_t answered = 0;
    const std::function<Task<>(size_t)> ask = [&](size_t index) -> Task<> {
      const bool answers = co_await hooks_.answers(nodes[index]);
      answered += answers ? 1 : 0;
      in_touch_at_ = 2 * answered > nodes.size() ? began : in_touch_at_;
    };
    co_await in_lanes(nodes.size(), 256, ask);
    co_await sleep_for(began + lost_after_ / 4 - Clock::now());
  }
}

Task<Result<>> Membership::join() {
  DSEC_CO_CHECK(co_await mirror_.reload());
  const RosterPtr roster = roster_;
  const Member* listed = roster->find(self_.id);
  const bool is_another = listed != nullptr && (listed->name != self_.name ||
                                                listed->profile.machine != self_.profile.machine);
  if (is_another && (listed->has_lease || listed->name != self_.name)) {
    co_return fail(Code::name_exists, "the name ", quote(self_.name), " is taken by the node at ",
                   listed->profile.url, "; give another --node");
  }
  // One that etcd has never had is new, or was one machine until now, and keeps its sandboxes.
  const std::string standing = cat(kStandings, self_.name);
  const int64_t since = mirror_.revision_of(standing);
  const bool was_lost = is_another || value_at(mirror_, standing) == "lost";
  if (was_lost) {
    co_await hooks_.fence();
  }
  const Deadline asked_at = Clock::now();
  DSEC_CO_TRY(lease, co_await etcd_.grant(ttl_));
  Transaction joining;
  joining.unchanged.emplace_back(standing, since);
  joining.writes.push_back({cat(kProfiles, self_.name), wire::encode_fields(self_.profile)});
  joining.writes.push_back({cat(kLeases, self_.name), "", lease});
  if (listed == nullptr || was_lost) {
    joining.writes.push_back(
        {standing, is_another || (listed == nullptr && was_lost) ? "replaced" : "joined"});
    joining.writes.push_back({kViewKey, ""});
  }
  DSEC_CO_TRY(revision, co_await etcd_.commit(joining));
  if (revision == 0) {
    co_return co_await join();
  }
  lease_ = lease;
  leased_until_ = asked_at + ttl_;
  co_return co_await mirror_.reload();
}

// The lease is counted from before the request, and etcd counts it from after.
Task<Result<>> Membership::renew() {
  const Member* listed = roster_->find(self_.id);
  if (lease_ != 0 && listed != nullptr && listed->has_lease && !listed->is_lost) {
    const Deadline asked_at = Clock::now();
    DSEC_CO_TRY(left, co_await etcd_.renew(lease_, ttl_ / 3));
    if (left > 0s) {
      leased_until_ = asked_at + std::min(left, ttl_);
      co_return ok();
    }
  }
  leased_until_ = Deadline::min();
  co_return co_await join();
}

Task<> Membership::keep_lease() {
  for (bool was_renewed = true; true;) {
    co_await sleep_for(was_renewed ? ttl_ / 5 : 200ms);
    const auto renewed = co_await renew();
    if (!renewed && was_renewed) {
      log_warning("the lease was not renewed: ", renewed.error().message);
    } else if (renewed && !was_renewed) {
      log_info("the lease is renewed again");
    }
    was_renewed = renewed.has_value();
  }
}

// One that has only lost etcd still answers, and is not lost.
Task<> Membership::suspect(Member member) {
  const Deadline since = silent_since_.try_emplace(member.id, Clock::now()).first->second;
  const bool is_overdue = Clock::now() >= since + lost_after_;
  if (co_await hooks_.answers(member.id)) {
    silent_since_.erase(member.id);
    co_return;
  }
  if (!is_overdue) {
    co_return;
  }
  Transaction loss;
  loss.unchanged.emplace_back(cat(kLeases, member.name), 0);
  loss.unchanged.emplace_back(cat(kStandings, member.name), member.since);
  loss.writes.push_back({cat(kStandings, member.name), "lost"});
  loss.writes.push_back({kViewKey, ""});
  if (const auto revision = co_await etcd_.commit(loss); revision.value_or(0) != 0) {
    log_warning("node ", member.name, " is lost: it has no lease, and does not answer");
  }
}

Task<> Membership::watch_others() {
  while (true) {
    co_await sleep_for(250ms);
    std::vector<Member> suspects;
    for (const Member& member : roster_->members()) {
      if (is_leased() && !member.has_lease && !member.is_lost && member.id != self_.id) {
        suspects.push_back(member);
      }
    }
    std::erase_if(silent_since_, [&](const auto& entry) {
      return std::ranges::count(suspects, entry.first, &Member::id) == 0;
    });
    const std::function<Task<>(size_t)> look = [&](size_t index) {
      return suspect(suspects[index]);
    };
    co_await in_lanes(suspects.size(), 256, look);
  }
}

Result<const Member*> Membership::find(const std::string& name) const {
  const Member* member = roster_->find(node_id_of(name));
  if (member == nullptr || member->name != name) {
    return fail(Code::not_found, "node ", quote(name), " not found; see \"dsec node ls\"");
  }
  return member;
}

Task<Result<int64_t>> Membership::set_scheduling(std::string name, Scheduling scheduling) {
  DSEC_CO_CHECK(co_await mirror_.catch_up(kViewKey));
  DSEC_CO_CHECK(find(name));
  Transaction change;
  change.writes.push_back({cat(kSchedulings, name), std::string(name_of(scheduling))});
  co_return co_await etcd_.commit(change);
}

Task<Result<int64_t>> Membership::forget(std::string name) {
  DSEC_CO_CHECK(co_await mirror_.catch_up(kViewKey));
  DSEC_CO_TRY(member, find(name));
  int64_t revision = 0;
  if (member->is_lost) {
    // Its standing stays, so that its ids are still lost, and it is fenced if it returns.
    Transaction removal;
    removal.unchanged.emplace_back(cat(kStandings, name), member->since);
    for (const std::string_view keys : {kProfiles, kSchedulings}) {
      removal.writes.push_back({cat(keys, name)});
    }
    DSEC_CO_TRY(made, co_await etcd_.commit(removal));
    revision = made;
  }
  if (revision == 0) {
    co_return fail(Code::invalid_request, "node ", quote(name),
                   " is not lost; drain it, stop it, and wait until it is");
  }
  co_return revision;
}

}  // namespace dsec::cluster
