#include "cluster/placer.h"

#include <algorithm>

namespace dsec::cluster {
namespace {

constexpr size_t kSampled = 3;
constexpr size_t kFavourites = 2;
constexpr size_t kFilterBytes = 256;
constexpr size_t kMostRecentImages = 256;
constexpr size_t kMostStale = 16;
constexpr size_t kMostSorts = 1024;

// A warm node is taken for this much emptier: a share of its load, and some sandboxes.
constexpr double kWarmShare = 0.03;
constexpr double kWarmSandboxes = 4;
// Starts are what a node is shortest of in a burst.
constexpr double kStartWeight = 4;
// These two were set with bench/simulator.
constexpr double kCrowdWeight = 2;
constexpr Duration kRecent = 10s;
// For a node that has not answered a request for its report. It may be dead.
constexpr double kSilenceCost = 1e6;

std::array<size_t, 2> bits_for(uint64_t image) {
  return {image % (kFilterBytes * 8), (image >> 32) % (kFilterBytes * 8)};
}

void add_to_filter(std::string& filter, uint64_t image) {
  filter.resize(kFilterBytes);
  for (const size_t bit : bits_for(image)) {
    filter[bit / 8] = static_cast<char>(filter[bit / 8] | 1 << (bit % 8));
  }
}

double warmth(const NodeLoad& load, const Demand& demand) {
  const auto is_set = [&](size_t bit) { return (load.warm[bit / 8] >> (bit % 8) & 1) != 0; };
  const auto is_warm = [&](uint64_t image) { return std::ranges::all_of(bits_for(image), is_set); };
  if (load.warm.size() != kFilterBytes || demand.images.empty()) {
    return 0;
  }
  return static_cast<double>(std::ranges::count_if(demand.images, is_warm)) /
         static_cast<double>(demand.images.size());
}

double share(uint64_t part, uint64_t whole) {
  return static_cast<double>(part) / static_cast<double>(std::max<uint64_t>(whole, 1));
}

double use_with(const Profile& profile, uint64_t sandboxes, uint64_t requested_bytes,
                uint64_t free_bytes) {
  // Below a half it is mostly the host's own doing, and says little of the room for more.
  const double memory = 1 - share(free_bytes, profile.capacity_bytes);
  return std::max({share(sandboxes, profile.max_sandboxes),
                   share(requested_bytes, profile.capacity_bytes), memory > 0.5 ? memory : 0});
}

}  // namespace

std::string Demand::sort() const {
  return wire::encode_fields(Demand{{}, needs_vm, needs_gpu, labels});
}

bool RecentImages::note(uint64_t image) {
  if (std::ranges::count(images_, image) > 0) {
    return false;
  }
  if (images_.size() == kMostRecentImages) {
    images_.erase(images_.begin(), images_.end() - kMostRecentImages / 2);
    filter_.clear();
    std::ranges::for_each(images_, [&](uint64_t kept) { add_to_filter(filter_, kept); });
  }
  images_.push_back(image);
  add_to_filter(filter_, image);
  return true;
}

bool can_ever_take(const Profile& profile, const Demand& demand) {
  return (!demand.needs_vm || profile.has_vms) && (!demand.needs_gpu || profile.gpus > 0) &&
         demand.request_bytes <= profile.capacity_bytes &&
         std::ranges::includes(profile.labels, demand.labels);
}

double use_of(const Profile& profile, const NodeLoad& load) {
  return std::min(use_with(profile, load.sandboxes, load.requested_bytes, load.free_bytes), 1.0);
}

double Placer::Known::recent_at(Deadline now) const {
  return recent == 0 ? 0 : recent / (1 + std::chrono::duration<double>(now - placed_at) / kRecent);
}

struct Placer::Choice {
  const Demand& demand;
  Deadline now;
  std::span<const NodeId> tried;
  bool needs_lease = false;
  Duration fresh_for;
  const Known* best = nullptr;
  double cost = 0;
  double least_use = 1;
  double crowd = 0;  // How many other nodes are placing too, if it takes only a sample.
};

void Placer::set_roster(RosterPtr roster) {
  roster_ = std::move(roster);
  pools_.clear();
  std::erase_if(nodes_, [&](const auto& entry) {
    return roster_->is_lost(entry.first) && entry.second.in_flight == 0;
  });
}

void Placer::report(NodeId id, NodeLoad load, Deadline now) {
  Known& node = nodes_[id];
  node.load = std::move(load);
  node.reported_at = now;
}

void Placer::began(NodeId id, const Demand& demand, Deadline now) {
  nodes_[id].recent = nodes_[id].recent_at(now) + 1;
  nodes_[id].placed_at = now;
  ++nodes_[id].in_flight;
  nodes_[id].in_flight_bytes += demand.request_bytes;
}

void Placer::ended(NodeId id, const Demand& demand) {
  --nodes_[id].in_flight;
  nodes_[id].in_flight_bytes -= demand.request_bytes;
}

const Placer::Pools& Placer::pools_for(const Demand& demand) {
  if (pools_.size() > kMostSorts) {
    pools_.clear();
  }
  const auto [entry, is_new] = pools_.try_emplace(demand.sort());
  if (is_new) {
    const Demand of_any_size{{}, demand.needs_vm, demand.needs_gpu, demand.labels};
    for (const Member& member : roster_->members()) {
      if (!member.is_lost && member.scheduling == Scheduling::open &&
          can_ever_take(member.profile, of_any_size)) {
        Pool& pool = member.profile.overflow ? entry->second.overflow : entry->second.regular;
        pool.emplace_back(&nodes_[member.id])->member = &member;
      }
    }
  }
  return entry->second;
}

void Placer::weigh(Known& node, bool is_favourite, Choice& choice) {
  const Demand& demand = choice.demand;
  const Profile& profile = node.member->profile;
  const NodeLoad& load = node.load;
  const uint64_t sandboxes = load.sandboxes + node.in_flight;
  const uint64_t requested_bytes = load.requested_bytes + node.in_flight_bytes;
  const bool has_room = demand.kind != Demand::Kind::sandbox ||
                        (!load.is_full && sandboxes < profile.max_sandboxes &&
                         demand.request_bytes <= load.free_bytes &&
                         (demand.request_bytes == 0 ||
                          requested_bytes + demand.request_bytes <= profile.capacity_bytes));
  const bool is_leased = node.member->has_lease && load.is_leased;
  const Duration fresh_for = has_room && is_leased ? choice.fresh_for : 100ms;
  if (std::max(node.reported_at, node.asked_at) < choice.now - fresh_for &&
      stale_.size() < kMostStale) {
    node.unanswered_since = node.reported_at < node.asked_at ? node.unanswered_since : choice.now;
    node.asked_at = choice.now;
    stale_.push_back(node.member->id);
  }
  // One that has lost only etcd still answers.
  const bool is_in_doubt =
      !node.member->has_lease && (choice.needs_lease || node.reported_at < choice.now - 1s);
  if (!has_room || is_in_doubt || choice.now < node.shunned_until ||
      demand.request_bytes > profile.capacity_bytes ||
      std::ranges::count(choice.tried, node.member->id) > 0) {
    return;
  }
  const double use = use_with(profile, sandboxes, requested_bytes, load.free_bytes);
  const double one = share(1, profile.max_sandboxes);
  const double warm = std::max(warmth(load, demand), is_favourite ? 0.1 : 0);
  const uint64_t waiting =
      node.in_flight + (demand.kind == Demand::Kind::fncall ? load.fncalls : load.starting);
  // A FnCall holds no memory for long, so it goes by the others that it would wait for.
  double cost =
      demand.kind == Demand::Kind::fncall
          ? static_cast<double>(waiting) + use - warm
          : use * (1 - kWarmShare * warm) +
                one * (kStartWeight * static_cast<double>(waiting) - kWarmSandboxes * warm);
  // All nodes place a burst at once, by the same old reports. So each takes the others to have done
  // as it has, and blurs small differences, or they would all rush to the emptiest.
  const double blur = static_cast<double>(random_() % 1024) / 1024;
  cost += one * kCrowdWeight * choice.crowd * (node.recent_at(choice.now) + blur);
  const bool is_silent =
      node.reported_at < node.asked_at && node.unanswered_since <= choice.now - report_patience_;
  cost += is_silent || (choice.needs_lease && !is_leased) ? kSilenceCost : 0;
  choice.least_use = std::min(choice.least_use, use);
  if (choice.best == nullptr || cost < choice.cost) {
    choice.best = &node;
    choice.cost = cost;
  }
}

// Every node picks the same favourites for an image, so a cold one warms few nodes first.
void Placer::sample(const Pool& pool, Choice& choice) {
  const Known* const before = choice.best;
  const bool is_large = pool.size() > kSampled + kFavourites;
  choice.crowd = is_large ? static_cast<double>(pool.size()) : 0;
  for (size_t count = 0; is_large && count < kSampled; ++count) {
    weigh(*pool[random_() % pool.size()], false, choice);
  }
  for (size_t count = 0; is_large && !choice.demand.images.empty() && count < kFavourites;
       ++count) {
    Known& favourite = *pool[mixed(choice.demand.images.front() + count) % pool.size()];
    if (favourite.recent_at(choice.now) < 0.75) {  // Or a burst of one image would swamp it.
      weigh(favourite, true, choice);
    }
  }
  if (pool.empty() || choice.best != before) {
    return;
  }
  // In a large pool, this is for when most are full.
  const size_t start = random_() % pool.size();
  for (size_t count = 0; count < pool.size() && (!is_large || choice.best == nullptr); ++count) {
    weigh(*pool[(start + count) % pool.size()], false, choice);
  }
}

std::optional<NodeId> Placer::choose(const Demand& demand, Deadline now,
                                     std::span<const NodeId> tried, bool needs_lease) {
  const Pools& pools = pools_for(demand);
  // So that a node asks for about as many reports a second, however many nodes there are.
  Choice choice{demand, now, tried, needs_lease, 30ms * std::ssize(roster_->members())};
  sample(pools.regular, choice);
  if (choice.least_use >= kOverflowAbove) {
    sample(pools.overflow, choice);
  }
  return choice.best == nullptr ? std::nullopt : std::optional(choice.best->member->id);
}

}  // namespace dsec::cluster
