#include "fleet.h"

#include <algorithm>

#include "cluster/settings.h"
#include "node/key_index.h"

namespace dsec::simulator {

using namespace cluster;

namespace {

constexpr uint64_t kNodeMemory = 512 * kGiB;
constexpr uint64_t kSandboxMemory = 64 * kMiB;
constexpr Duration kBetweenArrivals = 10us;

}  // namespace

RosterPtr roster_of(size_t nodes, uint64_t max_sandboxes) {
  std::vector<Member> members(nodes);
  for (size_t id = 0; id < nodes; ++id) {
    members[id] = {.id = static_cast<NodeId>(id),
                   .profile = {.max_sandboxes = max_sandboxes, .capacity_bytes = kNodeMemory},
                   .has_lease = true};
  }
  return std::make_shared<Roster>(std::move(members), 1);
}

Fleet::Fleet(FleetPlan plan) : plan_(plan) {
  for (size_t id = 0; id < plan_.nodes; ++id) {
    nodes_.push_back({Placer(random_())});
  }
  set_roster(roster_of(plan_.nodes, plan_.max_sandboxes));
}

void Fleet::set_roster(RosterPtr roster) {
  roster_ = std::move(roster);
  for (Node& node : nodes_) {
    node.placer.set_roster(roster_);
  }
}

void Fleet::run() {
  while (!events_.empty()) {
    const Event event = events_.top();
    events_.pop();
    now_ = event.at;
    event.act();
  }
}

BurstOutcome Fleet::burst(size_t creates, size_t images) {
  outcome_ = {};
  burst_began_ = now_;
  const uint64_t first_image = random_();
  for (size_t count = 0; count < creates; ++count) {
    const Create create{random_() >> 1,
                        {.images = {mixed(first_image + count * images / creates)}}};
    at(now_ + kBetweenArrivals * count + plan_.hop, [=, this] { route(create); });
  }
  run();
  const uint64_t most = std::ranges::max_element(nodes_, {}, &Node::sandboxes)->sandboxes;
  outcome_.fullest =
      static_cast<double>(most * roster_->standing().size()) / static_cast<double>(live());
  return outcome_;
}

void Fleet::thin_to(size_t live, Duration during) {
  const size_t ending = places_.size() - std::min(live, places_.size());
  const Deadline end = now_ + during;
  for (size_t count = 0; count < ending; ++count) {
    now_ += during / ending;
    std::swap(places_[random_() % places_.size()], places_.back());
    Node& node = nodes_[places_.back()];
    places_.pop_back();
    --node.sandboxes;
    report_of(node);
  }
  now_ = end;
}

void Fleet::kill(size_t nodes) {
  std::vector<Member> members = roster_->members();
  for (size_t killed = 0; killed < nodes;) {
    Member& member = members[random_() % members.size()];
    killed += std::exchange(member.is_lost, true) ? 0 : 1;
    nodes_[member.id].is_dead = true;
    nodes_[member.id].sandboxes = 0;
  }
  std::erase_if(places_, [&](NodeId id) { return nodes_[id].is_dead; });
  const Settings defaults;
  loss_known_at_ = now_ + 1s * (defaults.lease_s + static_cast<int64_t>(defaults.lost_after_s));
  at(loss_known_at_, [this, roster = std::make_shared<Roster>(
                                std::move(members), roster_->view() + 1)] { set_roster(roster); });
}

// A create that has gone to a dead node waits until that one is lost, since it may have been taken.
void Fleet::route(Create create) {
  const NodeId home = roster_->home_of(bucket_of(create.hash)).value_or(0);
  if (nodes_[home].is_dead) {
    create.met_dead = true;
    at(loss_known_at_, [=, this] { route(create); });
  } else {
    at(now_ + plan_.hop, [=, this] { place(home, create, false); });
  }
}

// As Placement::find_node does.
void Fleet::place(NodeId home, const Create& create, bool has_waited) {
  Placer& placer = nodes_[home].placer;
  const auto chosen = placer.choose(create.demand, now_);
  const std::vector<NodeId> stale = has_waited ? std::vector<NodeId>() : placer.take_stale();
  if (!stale.empty()) {
    std::ranges::for_each(stale, [&](NodeId id) { probe(home, id); });
    const bool is_answered =
        std::ranges::none_of(stale, [&](NodeId id) { return nodes_[id].is_dead; });
    at(now_ + (is_answered ? 2 * plan_.hop : placer.report_patience()),
       [=, this] { place(home, create, true); });
  } else if (!chosen) {
    at(now_ + 100ms, [=, this] { place(home, create, false); });
  } else {
    placer.began(*chosen, create.demand, now_);
    at(now_ + plan_.hop, [=, this] { offer(home, *chosen, create); });
  }
}

void Fleet::probe(NodeId home, NodeId id) {
  if (!nodes_[id].is_dead) {
    at(now_ + 2 * plan_.hop,
       [=, this, load = report_of(nodes_[id])] { nodes_[home].placer.report(id, load, now_); });
  }
}

void Fleet::offer(NodeId home, NodeId id, const Create& create) {
  Node& node = nodes_[id];
  Placer* const placer = &nodes_[home].placer;
  if (node.is_dead) {
    at(loss_known_at_, [=, this] {
      placer->ended(id, create.demand);
      route({create.hash, create.demand, true});
    });
    return;
  }
  const bool is_taken =
      shortage(create.demand.request_bytes, load_of(node), {.max_sandboxes = plan_.max_sandboxes})
          .empty();
  if (is_taken) {
    ++node.sandboxes;
    places_.push_back(id);
    node.busy_until = std::max(node.busy_until, now_) + plan_.start;
    outcome_.warm += node.images.note(create.demand.images.front()) ? 0 : 1;
  }
  at((is_taken ? node.busy_until : now_) + plan_.hop, [=, this] {
    placer->ended(id, create.demand);
    placer->report(id, report_of(nodes_[id]), now_);
    if (!is_taken) {
      ++outcome_.refusals;
      placer->shun(id, now_ + kShunRefuser);
      place(home, create, false);
      return;
    }
    outcome_.all_took = now_ + 2 * plan_.hop - burst_began_;
    if (!create.met_dead) {
      ++outcome_.prompt;
      outcome_.prompt_took = outcome_.all_took;
    }
  });
}

Load Fleet::load_of(const Node& node) {
  return {.sandboxes = node.sandboxes,
          .memory = {kNodeMemory, kNodeMemory - node.sandboxes * kSandboxMemory},
          .disk_free_bytes = kNodeMemory};
}

NodeLoad Fleet::report_of(Node& node) {
  const Load load = load_of(node);
  node.past.emplace_back(now_,
                         NodeLoad{.sandboxes = load.sandboxes,
                                  .free_bytes = load.memory.free_bytes,
                                  .starting = static_cast<uint64_t>(
                                      std::max(node.busy_until - now_, Duration()) / plan_.start),
                                  .is_full = load.sandboxes >= plan_.max_sandboxes,
                                  .warm = node.images.filter()});
  while (node.past.size() > 1 && node.past[1].first <= now_ - plan_.report_age) {
    node.past.pop_front();
  }
  return node.past.front().second;
}

}  // namespace dsec::simulator
