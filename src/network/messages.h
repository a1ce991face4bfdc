// What the server and the gateway process say to each other: one request for each connection, which
// may be answered with Failed. An old gateway outlives an upgrade, and a Grant is also stored, so
// only add, and only at the end.
#pragma once

#include "agent/protocol/startup.h"

namespace dsec::network {

// Under the state directory.
constexpr std::string_view kFolder = "network";
constexpr std::string_view kSocket = "gateway.sock";
// In that folder: the certificates by which the gateway knows servers.
constexpr std::string_view kTrustFile = "trust.pem";

constexpr protocol::Type gateway_type(uint8_t number) {
  return static_cast<protocol::Type>(224 + number);
}

// Starts the process, carrying its folder; and is sent again by each server. Answered with Ready.
struct Configure {
  static constexpr protocol::Type kType = gateway_type(0);
  std::vector<std::string> allow_private;
  std::string http_proxy;
  std::string https_proxy;
  std::vector<std::string> no_proxy;  // Rules.
  uint16_t api_port = 0;
  uint64_t disk_reserve_bytes = 0;
  uint64_t max_recorded_bytes = 0;
  std::string writer;  // The rest is for the store of recordings.
  std::string location;
  std::string endpoint;
  std::string region;
  std::string ca_file;
  std::string access_key;
  std::string secret_key;
  std::string session_token;
  DSEC_WIRE(allow_private, http_proxy, https_proxy, no_proxy, api_port, disk_reserve_bytes,
            max_recorded_bytes, writer, location, endpoint, region, ca_file, access_key, secret_key,
            session_token)
};

// Carries a pidfd of the gateway.
struct Ready {
  static constexpr protocol::Type kType = gateway_type(1);
  std::string authority;  // The CA's certificate, in PEM.
  DSEC_WIRE(authority)
};

struct Secret {
  std::string host;    // One host and its port, as a rule.
  bool plain = false;  // It goes over HTTP, and not over HTTPS.
  std::string header;
  std::string value;
  DSEC_WIRE(host, plain, header, value)
};

// Requests for these hosts go to another server.
struct Detour {
  std::vector<std::string> hosts;  // Rules.
  std::string url;
  bool keeps_host = false;                // The server is told the name that the sandbox used.
  std::vector<std::string> closed_paths;  // Of other groups' mirrors on that server.
  DSEC_WIRE(hosts, url, keeps_host, closed_paths)
};

// All that one sandbox may do. Its rules name no group.
struct Grant {
  std::vector<std::string> allowed;
  std::vector<std::string> denied;
  std::vector<Secret> secrets;
  std::vector<Detour> detours;
  std::string recording;
  std::vector<std::string> recorded_hosts;
  bool replay_only = false;
  std::string private_network;
  std::string private_name;
  uint32_t private_address = 0;
  uint64_t bytes_per_second = 0;  // Zero: no limit.
  uint32_t connections_per_second = 0;
  uint32_t max_connections = 0;
  std::vector<std::string> group_hosts;  // The names in `allowed` that the operator chose.
  DSEC_WIRE(allowed, denied, secrets, detours, recording, recorded_hosts, replay_only,
            private_network, private_name, private_address, bytes_per_second,
            connections_per_second, max_connections, group_hosts)
};

enum class WireKind : uint8_t {
  packets,  // A TUN device.
  frames,   // A stream of Ethernet frames, each behind its length.
};

// Makes a sandbox's link or changes it, and cuts what it no longer allows. It may carry a new wire.
// Answered with Attached.
struct Attach {
  static constexpr protocol::Type kType = gateway_type(2);
  std::string id;
  Grant grant;
  WireKind kind = WireKind::packets;
  bool was_attached = false;  // If the link is new all the same, it was broken until now.
  DSEC_WIRE(id, grant, kind, was_attached)
};

struct Attached {
  static constexpr protocol::Type kType = gateway_type(3);
  bool has_wire = false;
  DSEC_WIRE(has_wire)
};

// Takes what has been noted of a link. Answered with Report.
struct Collect {
  static constexpr protocol::Type kType = gateway_type(4);
  std::string id;
  bool detach = false;
  DSEC_WIRE(id, detach)
};

enum class Offence : uint8_t { denied_connection, port_scan, flood };

struct Incident {
  Offence offence = Offence::denied_connection;
  std::string detail;
  uint64_t at_ms = 0;
  DSEC_WIRE(offence, detail, at_ms)
};

// Its times are of the monotonic clock, which both processes share. Zero is never.
struct Report {
  static constexpr protocol::Type kType = gateway_type(5);
  bool has_wire = false;
  uint64_t broken_until_ns = 0;
  uint64_t troubled_at_ns = 0;  // The platform last failed one of its connections.
  std::string trouble;
  std::vector<Incident> incidents;
  DSEC_WIRE(has_wire, broken_until_ns, troubled_at_ns, trouble, incidents)
};

// Detaches the links that no Attach has named since the last Configure. Answered with Done.
struct Sweep {
  static constexpr protocol::Type kType = gateway_type(6);
  DSEC_WIRE()
};

inline uint64_t monotonic_ns(Deadline time = Clock::now()) {
  return std::max<int64_t>(time.time_since_epoch() / 1ns, 0);
}

}  // namespace dsec::network
