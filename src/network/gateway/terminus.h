// Where sandboxes' connections end: one listener in a network namespace of the gateway's own. Each
// flow's packets are readdressed to come from an address of its own, and the kernel does the TCP.
#pragma once

#include <unordered_map>

#include "network/gateway/link.h"

namespace dsec::network {

class Terminus {
 public:
  // Needs root's capabilities.
  static Result<std::unique_ptr<Terminus>> open();
  Terminus(Fd device, Fd listener);

  void start();

  // Lets the flow's first packet through, and gives the socket that comes of it.
  Task<Result<Fd>> admit(FlowPtr flow, std::string syn);
  // Takes any later one.
  void pass(const FlowPtr& flow, Packet& packet);

  // Resets the connection at both ends, and ends all that serves it.
  void cut(FlowPtr flow);
  void forget(FlowPtr flow);

 private:
  void take_packet(std::span<char> bytes);
  Task<> accept_connections();
  Task<> forget_finished();

  std::shared_ptr<Wire> wire_;
  Stream listener_;
  std::unordered_map<Ip, FlowPtr> flows_;
  uint32_t admitted_ = 0;
  Event has_flows_;
  Deadline failed_to_accept_at_;
};

}  // namespace dsec::network
