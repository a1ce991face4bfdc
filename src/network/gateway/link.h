// One sandbox, as the gateway knows it, and each of its connections to the outside.
#pragma once

#include <map>
#include <set>

#include "async/event.h"
#include "network/gateway/channel.h"
#include "network/gateway/notes.h"
#include "network/gateway/permissions.h"
#include "network/gateway/wire.h"

namespace dsec::network {

constexpr uint16_t kHttpPort = 80;
constexpr uint16_t kHttpsPort = 443;

struct Flow;
using FlowPtr = std::shared_ptr<Flow>;

struct Link {
  std::string id;
  std::shared_ptr<const Permissions> permissions;
  std::shared_ptr<Wire> wire;
  Notes notes;
  bool is_named = true;  // See Sweep.

  // By the sandbox's own port, and where it connected to.
  std::map<std::pair<uint16_t, Endpoint>, FlowPtr> flows;
  unsigned open_connections = 0;
  unsigned open_lookups = 0;
  uint64_t recorded_bytes = 0;
  uint64_t buffered_bytes = 0;     // Of requests to be recorded.
  std::set<Endpoint> tried_peers;  // Lately.

  std::shared_ptr<Pace> bandwidth = std::make_shared<Pace>(Pace{.burst = 100ms});
  Pace connections{.burst = 1s};
  // Of packets that are refused, or answered by the gateway itself.
  Pace chores{.per_second = 2000, .burst = 1s};

  void send(std::string_view packet) const {
    if (wire) {
      wire->send(packet);
    }
  }

  // The address that stands for a name. It follows from the name, so it is the same in a fork.
  Ip stand_in_for(const std::string& name);
  // What the sandbox means by an address.
  Target target_at(Endpoint endpoint) const;

 private:
  std::map<Ip, std::string> names_;
};

using LinkPtr = std::shared_ptr<Link>;

struct Flow {
  LinkPtr link;
  std::shared_ptr<const Permissions> opened_under = link->permissions;
  Packet last;  // From the sandbox, without its bytes.
  uint32_t first_sequence = 0;
  Target target;
  std::optional<Target> asked;  // The name in its TLS hello or its latest request.
  std::shared_ptr<Tether> tether = std::make_shared<Tether>();

  Ip alias = 0;  // Its address at the terminus, once it has been let through.
  Fd accepted;
  Event arrived;

  bool is_served = true;
  bool is_forgotten = false;
  bool sandbox_finished = false;
  bool terminus_finished = false;
  Deadline last_packet = Clock::now();

  // By the link's rules as they are now.
  bool is_allowed() const;
  bool may_ask_for(const Target& name) const;
};

}  // namespace dsec::network
