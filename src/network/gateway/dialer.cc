#include "network/gateway/dialer.h"

#include <ifaddrs.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>

#include "network/formats/web_heads.h"
#include "network/gateway/incoming.h"

namespace dsec::network {
namespace {

constexpr size_t kMostAttempts = 4;
constexpr Duration kConnectPatience = 10s;

Result<std::vector<Address>> find_own_addresses() {
  ifaddrs* first = nullptr;
  DSEC_SYS(getifaddrs(&first), "list the node's addresses");
  std::vector<Address> found;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const int family = entry->ifa_addr != nullptr ? entry->ifa_addr->sa_family : AF_UNSPEC;
    if (family == AF_INET) {
      found.push_back(
          Address::of(ntohl(reinterpret_cast<sockaddr_in*>(entry->ifa_addr)->sin_addr.s_addr)));
    } else if (family == AF_INET6) {
      std::memcpy(&found.emplace_back().bytes,
                  &reinterpret_cast<sockaddr_in6*>(entry->ifa_addr)->sin6_addr, 16);
    }
  }
  freeifaddrs(first);
  return found;
}

// Also the addresses that mean "this machine".
bool is_loopback_address(const Address& address) {
  const Address six = Address::parse("::1").value_or(Address());
  const Ip first_byte = address.last_four() >> 24;
  return address.is_v4() ? first_byte == 127 || first_byte == 0 : address <= six;
}

int begin_connect(int socket, const Address& address, uint16_t port) {
  if (address.is_v4()) {
    const sockaddr_in four{AF_INET, htons(port), {htonl(address.last_four())}};
    return connect(socket, reinterpret_cast<const sockaddr*>(&four), sizeof four);
  }
  sockaddr_in6 six{AF_INET6, htons(port)};
  std::memcpy(&six.sin6_addr, &address.bytes, 16);
  return connect(socket, reinterpret_cast<const sockaddr*>(&six), sizeof six);
}

Task<Result<ChannelPtr>> connect_at(Address address, uint16_t port,
                                    std::shared_ptr<Tether> tether) {
  const int family = address.is_v4() ? AF_INET : AF_INET6;
  Fd made(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!made) {
    co_return fail(errno == EAFNOSUPPORT ? Code::not_found : Code::network_unavailable,
                   "the gateway cannot make a socket: ", std::strerror(errno));
  }
  const int socket = made.get();
  for (const auto& [level, option, value] :
       {std::tuple(int{IPPROTO_TCP}, TCP_NODELAY, 1), std::tuple(SOL_SOCKET, SO_KEEPALIVE, 1),
        std::tuple(int{IPPROTO_TCP}, TCP_KEEPIDLE, 90)}) {
    setsockopt(socket, level, option, &value, sizeof value);
  }
  auto channel = std::make_unique<Channel>(std::move(made), tether);
  const Deadline deadline = after(kConnectPatience);
  // Called again, it says how the first call has fared.
  while (!tether->is_cut && begin_connect(socket, address, port) < 0 && errno != EISCONN) {
    if (errno != EINPROGRESS && errno != EALREADY && errno != EINTR) {
      co_return fail_errno("connect");
    }
    DSEC_CO_CHECK(co_await channel->stream().wait_writable(deadline));
  }
  co_return std::move(channel);
}

Task<Result<>> open_tunnel(Channel& channel, const Url& proxy, const Target& target) {
  http::Fields headers = {{"Host", target.text()}};
  if (!proxy.authorization.empty()) {
    headers.emplace_back("Proxy-Authorization", proxy.authorization);
  }
  DSEC_CO_TRY(head, format_head(cat("CONNECT ", target.text(), " HTTP/1.1"), headers));
  DSEC_CO_CHECK(co_await channel.write(head));
  Incoming answer(channel, http::Parser::Kind::responses);
  DSEC_CO_CHECK(co_await answer.read_head(after(60s)));
  answer.give_back_rest();
  if (const unsigned status = answer.head().status; status / 100 != 2) {
    co_return fail(status == 407 ? Code::network_unavailable : Code::not_found,
                   "the node's proxy answered ", status);
  }
  co_return ok();
}

Result<std::optional<Url>> proxy_at(const std::string& text) {
  if (text.empty()) {
    return std::nullopt;
  }
  return Url::parse(text);
}

}  // namespace

Result<> Dialer::configure(const Configure& settings) {
  DSEC_TRY(http_proxy, proxy_at(settings.http_proxy));
  DSEC_TRY(https_proxy, proxy_at(settings.https_proxy));
  DSEC_TRY(no_proxy, parse_rules(settings.no_proxy));
  http_proxy_ = std::move(http_proxy);
  https_proxy_ = std::move(https_proxy);
  no_proxy_ = std::move(no_proxy);
  api_port_ = settings.api_port;
  allow_private_.clear();
  for (const std::string& text : settings.allow_private) {
    if (const auto range = Cidr::parse(text)) {
      allow_private_.push_back(*range);
    }
  }
  return {};
}

const Url* Dialer::proxy_for(const Target& target, bool plain_http) const {
  const std::optional<Url>& proxy = plain_http ? http_proxy_ : https_proxy_;
  // To a proxy, loopback would be its own machine.
  const bool is_near =
      target.name == "localhost" || (target.address && is_loopback_address(*target.address));
  return !proxy || is_near || any_matches(no_proxy_, target) ? nullptr : &*proxy;
}

bool Dialer::is_closed(const Address& address, uint16_t port) {
  if (Clock::now() >= own_addresses_until_) {
    if (auto found = find_own_addresses()) {
      own_addresses_ = std::move(*found);
      own_addresses_until_ = after(1s);
    } else if (own_addresses_.empty()) {
      return true;
    }
  }
  const bool is_own =
      is_loopback_address(address) || std::ranges::count(own_addresses_, address) > 0;
  const auto opens = [&](const Cidr& range) { return range.contains(address); };
  return (is_own && port == api_port_) ||
         ((is_own || is_private(address)) && std::ranges::none_of(allow_private_, opens));
}

// Or a sandbox that knows the address would not need the name.
Task<bool> Dialer::belongs_to_denied_name(const Link& link, Target target) {
  const auto permissions = link.permissions;
  for (const Rule& rule : permissions->rules.denied) {
    if (rule.kind == Rule::Kind::name && (rule.port == 0 || rule.port == target.port)) {
      const auto found = co_await resolver_.resolve(rule.name, 2s);
      if (found && std::ranges::count(*found, target.address) > 0) {
        co_return true;
      }
    }
  }
  co_return false;
}

Task<Result<std::vector<Address>>> Dialer::addresses_of(const Link* link, Target target,
                                                        bool plain_http) {
  std::vector<Address> addresses;
  if (target.name.empty()) {
    addresses.push_back(target.address.value_or(Address()));
    if (link != nullptr && co_await belongs_to_denied_name(*link, target)) {
      co_return fail(Code::forbidden, "it is the address of a name that a rule denies");
    }
  } else {
    // Behind a proxy, the node may know no outside name. One without a dot is an inside one.
    const bool is_proxys = proxy_for(target, plain_http) != nullptr &&
                           target.name.find('.') != std::string::npos &&
                           !target.name.ends_with(".localhost");
    const auto found = co_await resolver_.resolve(target.name, is_proxys ? 2s : 20s);
    if (!found && !is_proxys && link != nullptr && link->permissions->is_operators(target)) {
      co_return fail(Code::network_unavailable, found.error().message);
    }
    addresses = found.value_or(addresses);
    if (addresses.empty()) {
      const Failure unknown(found ? Error{Code::not_found, "there is no such name", {}, ENOENT}
                                  : found.error());
      co_return is_proxys ? Result<std::vector<Address>>(addresses) : unknown;
    }
  }
  // A proxy would choose among all of them.
  const size_t needed = proxy_for(target, plain_http) != nullptr ? addresses.size() : 1;
  std::erase_if(addresses, [&](const Address& address) { return is_closed(address, target.port); });
  if (addresses.size() < needed && (link == nullptr || link->permissions->is_operators(target))) {
    co_return fail(Code::network_unavailable, "its address is private or the node's own, and is ",
                   "not in the config's network.allow_private");
  }
  if (addresses.size() < needed) {
    co_return fail(Code::forbidden, "its address is private, or the node's own");
  }
  std::erase_if(addresses, [&](const Address& address) {
    return link != nullptr && !link->permissions->rules.allows({target.name, address, target.port});
  });
  if (addresses.size() < needed) {
    co_return fail(Code::forbidden, "a rule denies its address");
  }
  co_return addresses;
}

Task<Result<ChannelPtr>> Dialer::dial_proxy(Url proxy, std::shared_ptr<Tether> tether) {
  Result<std::vector<Address>> addresses = std::vector(1, proxy.target.address.value_or(Address()));
  if (!proxy.target.name.empty()) {
    addresses = co_await resolver_.resolve(proxy.target.name, 20s);
  }
  std::string why = "its name was not resolved";
  for (const Address& address : addresses.value_or(std::vector<Address>())) {
    auto channel = co_await connect_at(address, proxy.target.port, tether);
    if (channel) {
      co_return channel;
    }
    why = channel.error().message;
  }
  co_return fail(tether->is_cut ? Code::not_found : Code::network_unavailable,
                 "the node's proxy at ", proxy.target.text(), " was not reached: ", why);
}

Task<Result<ChannelPtr>> Dialer::dial(const Link* link, Target& target, bool plain_http,
                                      std::shared_ptr<Tether> tether) {
  const Target wanted = target.name.empty() ? target : Target{target.name, {}, target.port};
  DSEC_CO_TRY(addresses, co_await addresses_of(link, wanted, plain_http));
  if (!addresses.empty()) {
    target.address = addresses.front();
  }
  if (const Url* found = proxy_for(target, plain_http)) {
    // The proxy looks the name up for itself, and may find the node.
    if (target.port == api_port_ && target.port != kHttpPort && target.port != kHttpsPort) {
      co_return fail(Code::forbidden, "behind a proxy, the API's port is closed on every host");
    }
    const Url proxy = *found;
    DSEC_CO_TRY(channel, co_await dial_proxy(proxy, tether));
    Result<> opened;
    if (!plain_http) {
      opened = co_await open_tunnel(*channel, proxy, target);
    }
    // For any other host or port, a sandbox could choose one that never answers.
    if (!opened && !tether->is_cut && link != nullptr && target.port == kHttpsPort &&
        link->permissions->is_operators(target)) {
      opened.error().code = Code::network_unavailable;
    }
    DSEC_CO_CHECK(opened);
    co_return std::move(channel);
  }
  addresses.resize(std::min(addresses.size(), kMostAttempts));
  std::optional<Error> first_error;
  for (const Address& address : addresses) {
    target.address = address;
    if (link != nullptr && !link->permissions->rules.allows(target)) {
      continue;  // The rules have changed meanwhile.
    }
    auto channel = co_await connect_at(address, target.port, tether);
    if (channel) {
      co_return channel;
    }
    first_error = first_error.value_or(channel.error());
  }
  co_return Failure(first_error.value_or(Error{Code::not_found, "the rules have changed"}));
}

void note_failure(Link& link, const Target& target, const Error& error) {
  if (error.code == Code::forbidden) {
    link.notes.denied(target, error.message);
  } else if (error.code == Code::network_unavailable) {
    link.notes.troubled(cat(target.text(), ": ", error.message));
  } else if (error.os_error == ECONNREFUSED) {
    link.notes.knocked(target);
  }
}

}  // namespace dsec::network
