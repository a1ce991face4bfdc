#include "cluster/roster.h"

#include <algorithm>

#include "node/key_index.h"
#include "node/sandboxes.h"

namespace dsec::cluster {
namespace {

uint64_t weight_for(NodeId id, size_t bucket) { return mixed((uint64_t{id} << 32) + bucket); }

}  // namespace

// SplitMix64's finaliser. No two numbers give the same.
uint64_t mixed(uint64_t number) {
  number = (number ^ (number >> 30)) * 0xbf58476d1ce4e5b9;
  number = (number ^ (number >> 27)) * 0x94d049bb133111eb;
  return number ^ (number >> 31);
}

NodeId node_id_of(std::string_view name) {
  return parse_number<NodeId>(id_suffix_of(name), 16).value_or(0);
}

std::string_view name_of(Scheduling scheduling) {
  constexpr std::string_view kNames[] = {"open", "cordoned", "draining"};
  return kNames[static_cast<size_t>(scheduling)];
}

Roster::Roster(std::vector<Member> members, int64_t view)
    : members_(std::move(members)), view_(view), homes_(kBuckets) {
  std::ranges::sort(members_, {}, &Member::id);
}

const Member* Roster::find(NodeId id) const {
  const auto found = std::ranges::lower_bound(members_, id, {}, &Member::id);
  return found != members_.end() && found->id == id ? &*found : nullptr;
}

bool Roster::is_lost(NodeId id) const {
  const Member* member = find(id);
  return member == nullptr || member->is_lost;
}

std::vector<NodeId> Roster::standing() const {
  std::vector<NodeId> ids;
  for (const Member& member : members_) {
    if (!member.is_lost) {
      ids.push_back(member.id);
    }
  }
  return ids;
}

std::optional<NodeId> Roster::home_of(size_t bucket) const {
  const Member*& home = homes_[bucket];
  if (home == nullptr) {
    for (const Member& member : members_) {
      if (!member.is_lost &&
          (home == nullptr || weight_for(member.id, bucket) > weight_for(home->id, bucket))) {
        home = &member;
      }
    }
  }
  return home == nullptr ? std::nullopt : std::optional(home->id);
}

bool Roster::has_been_home(NodeId id, size_t bucket, int64_t view) const {
  const auto may_have_been = [&](const Member& member) {
    return member.since > view && weight_for(member.id, bucket) >= weight_for(id, bucket);
  };
  return home_of(bucket) == id && (view >= view_ || std::ranges::none_of(members_, may_have_been));
}

}  // namespace dsec::cluster
