#include "network/gateway/resolver.h"

#include <ares.h>
#include <netinet/in.h>
#include <sys/epoll.h>

#include <algorithm>

#include "async/stream.h"

namespace dsec::network {
namespace {

constexpr size_t kMostRemembered = 16'384;
constexpr size_t kMostAddresses = 32;

struct Search {
  int status = ARES_ETIMEOUT;
  bool ended = false;
  std::vector<Address> addresses;
};

void watch_socket(void* poller, ares_socket_t socket, int readable, int writable) {
  const int epoll = static_cast<Stream*>(poller)->fd();
  epoll_event event{(readable != 0 ? EPOLLIN : 0U) | (writable != 0 ? EPOLLOUT : 0U),
                    {.fd = socket}};
  epoll_ctl(epoll, EPOLL_CTL_DEL, socket, nullptr);
  if (event.events != 0) {
    epoll_ctl(epoll, EPOLL_CTL_ADD, socket, &event);
  }
}

void take_addresses(void* place, int status, int, ares_addrinfo* found) {
  Search& search = *static_cast<Search*>(place);
  search.status = status;
  search.ended = true;
  for (const auto* node = found != nullptr ? found->nodes : nullptr;
       node != nullptr && search.addresses.size() < kMostAddresses; node = node->ai_next) {
    Address& address = search.addresses.emplace_back();
    if (node->ai_family == AF_INET) {
      address = Address::of(ntohl(reinterpret_cast<sockaddr_in*>(node->ai_addr)->sin_addr.s_addr));
    } else {
      std::memcpy(&address.bytes, &reinterpret_cast<sockaddr_in6*>(node->ai_addr)->sin6_addr, 16);
    }
  }
  if (found != nullptr) {
    ares_freeaddrinfo(found);
  }
  std::ranges::stable_partition(search.addresses, &Address::is_v4);
}

Failure cannot_ask(std::string_view why) {
  return fail(Code::network_unavailable, "the gateway cannot look names up: ", why);
}

// Each search has a channel of its own, which reads the node's settings anew.
Task<Result<std::vector<Address>>> search_for(const std::string& name) {
  Fd epoll(epoll_create1(EPOLL_CLOEXEC));
  if (!epoll) {
    co_return cannot_ask(std::strerror(errno));
  }
  Stream poller(std::move(epoll));
  Search search;
  ares_options options{.timeout = 1000, .tries = 3};
  options.sock_state_cb = watch_socket;
  options.sock_state_cb_data = &poller;
  ares_channel channel = nullptr;
  constexpr int kGiven = ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_SOCK_STATE_CB;
  if (const int status = ares_init_options(&channel, &options, kGiven); status != ARES_SUCCESS) {
    co_return cannot_ask(ares_strerror(status));
  }
  const ares_addrinfo_hints hints{ARES_AI_NOSORT, AF_UNSPEC, SOCK_STREAM};
  ares_getaddrinfo(channel, name.c_str(), nullptr, &hints, take_addresses, &search);
  for (const Deadline deadline = after(15s); !search.ended && Clock::now() < deadline;) {
    epoll_event event{};
    if (epoll_wait(poller.fd(), &event, 1, 0) < 1) {
      co_await poller.wait_readable(after(250ms));
    }
    const int socket = event.events != 0 ? event.data.fd : ARES_SOCKET_BAD;
    ares_process_fd(channel, socket, (event.events & EPOLLOUT) != 0 ? socket : ARES_SOCKET_BAD);
  }
  ares_destroy(channel);
  if (search.addresses.empty() && search.status != ARES_ENOTFOUND &&
      search.status != ARES_ENODATA && search.status != ARES_SUCCESS) {
    co_return fail(Code::not_found, "its name was not resolved: ", ares_strerror(search.status));
  }
  co_return search.addresses;
}

}  // namespace

Task<> Resolver::look_up(std::string name, std::shared_ptr<Lookup> lookup) {
  lookup->addresses = co_await search_for(name);
  const bool found = lookup->addresses && !lookup->addresses->empty();
  lookup->good_until = after(found ? 30s : 2s);
  lookup->ended.set();
}

Task<Result<std::vector<Address>>> Resolver::resolve(std::string name, Duration patience) {
  if (lookups_.size() >= kMostRemembered) {
    lookups_.clear();
  }
  std::shared_ptr<Lookup>& latest = lookups_[name];
  const bool is_due = !latest || Clock::now() >= latest->good_until;
  latest = is_due ? std::make_shared<Lookup>() : latest;
  const std::shared_ptr<Lookup> lookup = latest;
  if (is_due) {
    spawn(look_up(name, lookup));
  }
  if (!co_await lookup->ended.wait(lookup->began + patience)) {
    co_return fail(Code::not_found, "its name was not resolved in time");
  }
  co_return lookup->addresses;
}

}  // namespace dsec::network
