// What the switchboard does with a sandbox's packets.
#include "network/gateway/connection.h"
#include "network/gateway/switchboard.h"

namespace dsec::network {
namespace {

constexpr uint16_t kDnsPort = 53;
constexpr uint16_t kTimePort = 123;
constexpr unsigned kMostLookups = 32;
// With those that have ended, and are remembered for their last packets.
constexpr size_t kFlowsPerConnection = 16;
constexpr std::string_view kNoRule = "no rule allows it";

// What an operating system sends by itself.
bool is_chatter(const Packet& packet) {
  const bool is_for_many = packet.to.ip >= make_ip(224, 0, 0, 0) || packet.to.ip == kOwnAddress + 1;
  return is_for_many || (packet.protocol == Protocol::udp && packet.to.port == kTimePort);
}

// A reverse lookup, or one for a service of a name, such as apt's for _http._tcp.NAME.
bool is_incidental(std::string_view name) {
  return name.ends_with(".arpa") || name.starts_with('_');
}

// An error would quote a packet with the sender's own addresses in it.
bool can_go_to_peer(const Packet& packet) {
  return packet.protocol != Protocol::icmp || packet.payload[0] == 0 || packet.payload[0] == 8;
}

void pass_to_peer(Link& link, Link& peer, Packet& packet) {
  const Ip address = link.permissions->grant.private_address;
  if (packet.opens_connection()) {
    constexpr size_t kMostRemembered = 1024;
    if (link.tried_peers.size() >= kMostRemembered) {
      link.tried_peers.clear();
    }
    link.tried_peers.insert(packet.to);
  }
  // A refusal of what was never tried is made up.
  if (packet.flags == (kRst | kAck) && packet.sequence == 0 &&
      peer.tried_peers.erase({address, packet.from.port}) > 0) {
    peer.notes.knocked({.address = Address::of(address), .port = packet.from.port});
  }
  packet.readdress({address, packet.from.port}, {kOwnAddress, packet.to.port});
  peer.send(packet.view());
}

}  // namespace

bool Switchboard::take_packet(const LinkPtr& link, std::span<char> bytes) {
  auto packet = Packet::parse(bytes);
  if (!packet || packet->from.ip != kOwnAddress || is_chatter(*packet)) {
    return false;
  }
  const bool is_for_peer = kPeers.contains(packet->to.ip);
  if (const LinkPtr peer = is_for_peer ? peer_at(*link, packet->to.ip) : nullptr) {
    if (can_go_to_peer(*packet)) {
      pass_to_peer(*link, *peer, *packet);
    }
    return true;
  }
  if (is_for_peer && !link->permissions->grant.private_network.empty()) {
    link->notes.knocked(link->target_at(packet->to));  // It may have been there a moment ago.
    link->send(make_refusal(*packet));
    return false;
  }
  if (packet->protocol == Protocol::tcp) {
    return take_segment(link, *packet);
  }
  // Whichever server it names, since some programs have their own.
  if (packet->protocol == Protocol::udp && packet->to.port == kDnsPort) {
    take_query(link, *packet);
    return false;
  }
  const std::string refusal = make_refusal(*packet);
  const Target target = link->target_at(packet->to);
  if (!refusal.empty() && !link->permissions->rules.allows(target)) {
    link->notes.denied(target, kNoRule);
  }
  link->send(refusal);
  return false;
}

bool Switchboard::take_segment(const LinkPtr& link, Packet& packet) {
  if (const auto found = link->flows.find({packet.from.port, packet.to});
      found != link->flows.end()) {
    const FlowPtr flow = found->second;
    if (!packet.opens_connection() || packet.sequence == flow->first_sequence) {
      services_.terminus.pass(flow, packet);
      return true;
    }
    services_.terminus.forget(flow);  // The sandbox has taken the port again.
  }
  if (packet.opens_connection()) {
    return open_flow(link, packet);
  }
  link->send(make_refusal(packet));
  return false;
}

bool Switchboard::open_flow(const LinkPtr& link, const Packet& packet) {
  const Target target = link->target_at(packet.to);
  // A program may have kept the address from before a fork, or from an earlier gateway.
  const bool is_stale = target.name.empty() && kStandIns.contains(packet.to.ip);
  if (is_stale || !link->permissions->rules.allows(target)) {
    if (!is_stale) {
      link->notes.denied(target, kNoRule);
    }
    link->send(make_refusal(packet));
    return false;
  }
  // The sandbox's kernel sends it again in a second, so a limit slows a program and fails none.
  const unsigned most = link->permissions->grant.max_connections;
  if (link->open_connections >= most || link->flows.size() >= most * kFlowsPerConnection ||
      !link->connections.try_spend(1)) {
    link->notes.exceeded();
    return false;
  }
  const auto flow = std::make_shared<Flow>(link);
  flow->last = packet;
  flow->last.bytes = {};
  flow->last.payload = {};
  flow->first_sequence = packet.sequence;
  flow->target = target;
  flow->tether->pace = link->bandwidth;
  link->flows[{packet.from.port, packet.to}] = flow;
  spawn(serve_connection(services_, flow, std::string(packet.view())));
  return true;
}

void Switchboard::take_query(const LinkPtr& link, const Packet& packet) {
  const auto query = Query::parse(packet.payload);
  if (!query) {
    return;
  }
  const auto answer = [&](DnsStatus status, Ip address) {
    link->send(make_datagram(packet.to, packet.from, make_dns_answer(*query, status, address)));
  };
  const Permissions& permissions = *link->permissions;
  const Target target{normal_name(query->name).value_or("")};
  // A name without a dot may be that of a member that has yet to start.
  const bool is_local =
      !permissions.grant.private_network.empty() && target.name.find('.') == std::string::npos &&
      std::ranges::none_of(permissions.rules.allowed,
                           [&](const Rule& rule) { return rule.name == target.name; });
  const auto peer = target.name.empty() ? std::nullopt : peer_named(*link, target.name);
  if (peer) {
    answer(DnsStatus::found, *peer);
  } else if (target.name.empty() || is_incidental(target.name) || is_local) {
    answer(DnsStatus::no_such_name, 0);
  } else if (!permissions.rules.allows(target)) {
    link->notes.denied(target, kNoRule);
    answer(DnsStatus::no_such_name, 0);
  } else if (permissions.records(target) || permissions.route_for(target) != nullptr) {
    answer(DnsStatus::found, link->stand_in_for(target.name));  // It must work offline.
  } else if (link->open_lookups < kMostLookups) {
    ++link->open_lookups;
    spawn(answer_after_lookup(link, *query, target, packet.to, packet.from));
  } else {
    link->notes.exceeded();
  }
}

Task<> Switchboard::answer_after_lookup(LinkPtr link, Query query, Target target, Endpoint server,
                                        Endpoint client) {
  const auto addresses = co_await services_.dialer.addresses_of(link.get(), target, false);
  --link->open_lookups;
  DnsStatus status = DnsStatus::found;
  if (!addresses) {
    const Error& error = addresses.error();
    note_failure(*link, target, error);
    const bool is_final = error.code == Code::forbidden || error.os_error == ENOENT;
    status = is_final ? DnsStatus::no_such_name : DnsStatus::failed;
  }
  const Ip stand_in = addresses ? link->stand_in_for(target.name) : 0;
  link->send(make_datagram(server, client, make_dns_answer(query, status, stand_in)));
}

}  // namespace dsec::network
