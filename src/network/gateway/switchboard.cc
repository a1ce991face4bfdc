// The table of links. routing.cc has what is done with their packets.
#include "network/gateway/switchboard.h"

namespace dsec::network {
namespace {

void close_wire(Link& link) {
  if (const auto wire = std::exchange(link.wire, nullptr)) {
    wire->close();
  }
}

}  // namespace

Result<Attached> Switchboard::attach(Attach request, Fd wire) {
  DSEC_TRY(permissions, Permissions::from(std::move(request.grant)));
  LinkPtr& place = links_[request.id];
  if (place) {
    leave_network(*place);
  } else {
    place = std::make_shared<Link>();
    place->id = request.id;
    if (request.was_attached) {
      place->notes.was_broken();
    }
  }
  const LinkPtr link = place;
  const Grant& grant = permissions->grant;
  link->permissions = permissions;
  link->is_named = true;
  for (const Rule& rule : permissions->rules.allowed) {
    if (rule.kind == Rule::Kind::name) {
      link->stand_in_for(rule.name);  // A program may know it already.
    }
  }
  link->bandwidth->per_second = static_cast<double>(grant.bytes_per_second);
  link->connections.per_second = grant.connections_per_second;
  if (!grant.private_network.empty()) {
    networks_[grant.private_network][grant.private_address] = link;
  }
  for (const auto& [key, flow] : std::map(link->flows)) {
    if (!flow->is_allowed()) {
      services_.terminus.cut(flow);
    }
  }
  if (wire) {
    close_wire(*link);
    link->wire = std::make_shared<Wire>(std::move(wire), request.kind);
    spawn(link->wire->run([this, link](std::span<char> bytes) {
      if (take_packet(link, bytes)) {
        return Deadline();
      }
      const Deadline next = link->chores.reserve(1);
      if (next > Clock::now()) {
        link->notes.exceeded();
      }
      return next;
    }));
  }
  return Attached{link->wire && link->wire->is_open()};
}

Report Switchboard::collect(const Collect& request) {
  const auto found = links_.find(request.id);
  if (found == links_.end()) {
    return {.broken_until_ns = monotonic_ns()};
  }
  const LinkPtr link = found->second;
  Report report = link->notes.collect();
  report.has_wire = link->wire && link->wire->is_open();
  if (request.detach) {
    detach(link);
  }
  return report;
}

void Switchboard::unname_all() {
  for (const auto& [id, link] : links_) {
    link->is_named = false;
  }
}

void Switchboard::sweep() {
  for (const auto& [id, link] : std::unordered_map(links_)) {
    if (!link->is_named) {
      detach(link);
    }
  }
}

void Switchboard::detach(const LinkPtr& link) {
  for (const auto& [key, flow] : std::map(link->flows)) {
    services_.terminus.cut(flow);
  }
  close_wire(*link);
  leave_network(*link);
  links_.erase(link->id);
}

void Switchboard::leave_network(const Link& link) {
  const Grant& grant = link.permissions->grant;
  const auto network = networks_.find(grant.private_network);
  if (network == networks_.end()) {
    return;
  }
  // Its address may have passed to another already.
  if (peer_at(link, grant.private_address).get() == &link) {
    network->second.erase(grant.private_address);
  }
  if (network->second.empty()) {
    networks_.erase(network);
  }
}

LinkPtr Switchboard::peer_at(const Link& link, Ip address) const {
  const auto network = networks_.find(link.permissions->grant.private_network);
  if (network == networks_.end()) {
    return nullptr;
  }
  const auto member = network->second.find(address);
  return member == network->second.end() ? nullptr : member->second;
}

std::optional<Ip> Switchboard::peer_named(const Link& link, std::string_view name) const {
  const auto network = networks_.find(link.permissions->grant.private_network);
  if (network != networks_.end()) {
    for (const auto& [address, member] : network->second) {
      if (member->permissions->grant.private_name == name || member->id == name) {
        return address;
      }
    }
  }
  return std::nullopt;
}

}  // namespace dsec::network
