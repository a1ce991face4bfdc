#include "node/network/private_networks.h"

namespace dsec {

Result<PrivateNetworks::Place> PrivateNetworks::join(const std::string& id, Place place) {
  auto& members = members_[place.network];
  for (const auto& [address, member] : members) {
    if (!place.name.empty() && places_.at(member).name == place.name) {
      return fail(Code::name_exists, "sandbox ", member, " is ", quote(place.name),
                  " in that private network; give each rollout a network of its own");
    }
  }
  if (members.size() >= network::kPeers.count) {
    return fail(Code::too_large, "a private network has at most ", network::kPeers.count,
                " members");
  }
  if (place.address == 0) {
    // After the highest, so that a member does not get the address of one that has just left.
    uint32_t number = members.empty() ? 0 : members.rbegin()->first - network::kPeers.first;
    do {
      place.address = network::kPeers.first + number++ % network::kPeers.count;
    } while (members.contains(place.address));
  }
  members[place.address] = id;
  return places_[id] = std::move(place);
}

void PrivateNetworks::leave(const std::string& id) {
  const auto place = places_.extract(id);
  if (!place) {
    return;
  }
  auto& members = members_[place.mapped().network];
  members.erase(place.mapped().address);
  if (members.empty()) {
    members_.erase(place.mapped().network);
  }
}

const PrivateNetworks::Place* PrivateNetworks::place_of(const std::string& id) const {
  const auto found = places_.find(id);
  return found == places_.end() ? nullptr : &found->second;
}

}  // namespace dsec
