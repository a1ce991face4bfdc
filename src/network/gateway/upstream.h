// HTTP requests to the server that a sandbox's own request is meant for.
#pragma once

#include "network/formats/mask.h"
#include "network/gateway/authority.h"
#include "network/gateway/dialer.h"
#include "network/gateway/incoming.h"

namespace dsec::network {

// A request as it leaves the gateway, but for its body.
struct Outgoing {
  Target server;
  bool secure = false;
  bool is_mirror = false;  // The operator chose the server, so its failures are the platform's.
  std::string method;
  std::string path;
  std::string host;
  http::Fields headers;      // End to end, and the sandbox's own.
  http::Fields credentials;  // They replace any of the same name.
  std::optional<uint64_t> length;
  bool chunked = false;
  bool upgrade = false;
  Mask mask;
  Duration patience = 1h;  // For the answer's head, and for each piece of its body.
};

class Upstream {
 public:
  Upstream(Dialer& dialer, Authority& authority, LinkPtr link, std::shared_ptr<Tether> tether)
      : dialer_(dialer),
        authority_(authority),
        link_(std::move(link)),
        tether_(std::move(tether)) {}

  // For the first request, which must then be plain HTTP to that server.
  void adopt(ChannelPtr channel) { channel_ = std::move(channel); }

  // Connects if the last request's connection cannot be used again. Fills in the server's address.
  Task<Result<>> send_head(Outgoing& request);
  // An empty piece is the last.
  Task<Result<>> send_body(const Outgoing& request, std::string_view piece);

  // The final one, or that of an upgrade. Its headers are end to end, and hold no secret.
  Task<Result<http::MessageHead>> read_head(const Outgoing& request);
  // Empty at the end. It holds no secret, and lasts until the next call.
  Task<Result<std::string_view>> read_body(Outgoing& request);

  // Whether the body that has been read may lack its end.
  bool may_be_cut_short() const { return channel_->has_ended_abruptly(); }

  // After an upgrade.
  Channel& channel() { return *channel_; }

 private:
  Task<Result<>> connect(Outgoing& request);

  Dialer& dialer_;
  Authority& authority_;
  LinkPtr link_;
  std::shared_ptr<Tether> tether_;
  ChannelPtr channel_;
  bool is_spent_ = false;
  std::optional<Incoming> answer_;
  bool has_body_ = false;
  std::string masked_;
};

}  // namespace dsec::network
