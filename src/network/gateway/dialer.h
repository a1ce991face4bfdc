// Opens connections to the outside, directly or through the node's proxy, and keeps them from
// addresses that are closed.
//
// Its errors are `forbidden` for what a rule stops, `network_unavailable` for the platform's own
// failures, and any other code for the far end's. An unknown name has the os_error ENOENT.
#pragma once

#include "network/gateway/link.h"
#include "network/gateway/resolver.h"

namespace dsec::network {

class Dialer {
 public:
  Result<> configure(const Configure& settings);

  // Null if the target is reached directly.
  const Url* proxy_for(const Target& target, bool plain_http) const;

  // Those of its addresses that the link may use. With no link, the target is a mirror. Behind a
  // proxy the list may be empty.
  Task<Result<std::vector<Address>>> addresses_of(const Link* link, Target target, bool plain_http);

  // Fills in the target's address. With `plain_http` and a proxy, the channel leads to the proxy.
  Task<Result<ChannelPtr>> dial(const Link* link, Target& target, bool plain_http,
                                std::shared_ptr<Tether> tether);

 private:
  bool is_closed(const Address& address, uint16_t port);
  Task<bool> belongs_to_denied_name(const Link& link, Target target);
  Task<Result<ChannelPtr>> dial_proxy(Url proxy, std::shared_ptr<Tether> tether);

  Resolver resolver_;
  std::vector<Cidr> allow_private_;
  std::optional<Url> http_proxy_;
  std::optional<Url> https_proxy_;
  std::vector<Rule> no_proxy_;
  uint16_t api_port_ = 0;
  std::vector<Address> own_addresses_;
  Deadline own_addresses_until_;
};

// Notes an error of the dialer's where it belongs.
void note_failure(Link& link, const Target& target, const Error& error);

}  // namespace dsec::network
