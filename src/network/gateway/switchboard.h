// All links, and what becomes of each packet that a sandbox sends.
#pragma once

#include "network/formats/dns.h"
#include "network/gateway/services.h"

namespace dsec::network {

class Switchboard {
 public:
  explicit Switchboard(Services& services) : services_(services) {}

  Result<Attached> attach(Attach request, Fd wire);
  Report collect(const Collect& request);
  void unname_all();
  void sweep();

 private:
  using Members = std::map<Ip, LinkPtr>;

  void detach(const LinkPtr& link);
  void leave_network(const Link& link);
  LinkPtr peer_at(const Link& link, Ip address) const;
  std::optional<Ip> peer_named(const Link& link, std::string_view name) const;

  // False if the packet was a chore, and not traffic.
  bool take_packet(const LinkPtr& link, std::span<char> bytes);
  bool take_segment(const LinkPtr& link, Packet& packet);
  bool open_flow(const LinkPtr& link, const Packet& packet);
  void take_query(const LinkPtr& link, const Packet& packet);
  Task<> answer_after_lookup(LinkPtr link, Query query, Target target, Endpoint server,
                             Endpoint client);

  Services& services_;
  std::unordered_map<std::string, LinkPtr> links_;
  std::map<std::string, Members> networks_;
};

}  // namespace dsec::network
