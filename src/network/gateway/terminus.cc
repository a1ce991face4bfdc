#include "network/gateway/terminus.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>

#include <thread>

#include "network/tun.h"

namespace dsec::network {
namespace {

constexpr Endpoint kListener{make_ip(10, 0, 0, 1), 1};
// Taken in turn, so none comes again while the kernel remembers its last connection.
constexpr IpRange kAliases{make_ip(10, 0, 1, 0), 0xff0000};

// A closed socket may still have data for a sandbox that is slow to read. The kernel then probes
// at least every two minutes.
constexpr Duration kLongestSilence = 150s;

Result<Fd> open_listener() {
  DSEC_TRY(listener,
           own_fd(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "make a socket"));
  const auto set = [&](int level, int option, int value) {
    setsockopt(listener.get(), level, option, &value, sizeof value);
  };
  // Connections inherit these. Fixed buffers bound what a sandbox that never reads can pin.
  set(SOL_SOCKET, SO_SNDBUFFORCE, 256 * kKiB);
  set(SOL_SOCKET, SO_RCVBUFFORCE, 256 * kKiB);
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPIDLE, 90);
  set(IPPROTO_TCP, TCP_NODELAY, 1);
  const sockaddr_in address{AF_INET, htons(kListener.port), {htonl(kListener.ip)}};
  DSEC_SYS(bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address),
           "bind the gateway's listener");
  DSEC_SYS(listen(listener.get(), SOMAXCONN), "listen");
  return std::move(listener);
}

Result<std::pair<Fd, Fd>> furnish_namespace() {
  DSEC_SYS(unshare(CLONE_NEWNET), "make a network namespace");
  DSEC_TRY(device, open_tun({kListener.ip, make_ip(255, 0, 0, 0), 16'384}));
  DSEC_TRY(listener, open_listener());
  return std::pair(std::move(device), std::move(listener));
}

bool has_ended(const Flow& flow) {
  const bool is_closed = flow.sandbox_finished && flow.terminus_finished;
  return !flow.is_served && Clock::now() - flow.last_packet > (is_closed ? 1s : kLongestSilence);
}

}  // namespace

Result<std::unique_ptr<Terminus>> Terminus::open() {
  // Descriptors stay in the namespace where they were made, so the thread need not come back.
  Result<std::pair<Fd, Fd>> made;
  std::jthread([&] { made = furnish_namespace(); }).join();
  DSEC_TRY(parts, std::move(made));
  return std::make_unique<Terminus>(std::move(parts.first), std::move(parts.second));
}

Terminus::Terminus(Fd device, Fd listener)
    : wire_(std::make_shared<Wire>(std::move(device), WireKind::packets)),
      listener_(std::move(listener)) {}

void Terminus::start() {
  spawn(wire_->run([this](std::span<char> bytes) {
    take_packet(bytes);
    return Deadline();
  }));
  spawn(accept_connections());
  spawn(forget_finished());
}

Task<Result<Fd>> Terminus::admit(FlowPtr flow, std::string syn) {
  const Deadline began = Clock::now();
  auto packet = Packet::parse(syn);
  if (packet && !flow->tether->is_cut) {
    do {
      flow->alias = kAliases.first + admitted_++ % kAliases.count;
    } while (!flows_.try_emplace(flow->alias, flow).second);
    has_flows_.set();
    pass(flow, *packet);
    co_await flow->arrived.wait(after(30s));
  }
  if (!flow->accepted && flow->alias != 0 && failed_to_accept_at_ >= began) {
    co_return fail(Code::network_unavailable, "the gateway is out of descriptors");
  }
  if (!flow->accepted) {
    co_return fail(Code::not_found, "the sandbox gave up its connection");
  }
  co_return std::move(flow->accepted);
}

void Terminus::pass(const FlowPtr& flow, Packet& packet) {
  if (flow->alias != 0) {
    flow->last.flags = packet.flags;
    flow->last.sequence = packet.sequence;
    flow->last.acknowledged = packet.acknowledged;
    flow->last_packet = Clock::now();
    flow->sandbox_finished |= (packet.flags & kFin) != 0;
    packet.readdress({flow->alias, packet.from.port}, kListener);
    wire_->send(packet.view());
  }
  if ((packet.flags & kRst) != 0) {
    cut(flow);
  }
}

void Terminus::take_packet(std::span<char> bytes) {
  auto packet = Packet::parse(bytes);
  if (!packet || packet->protocol != Protocol::tcp) {
    return;
  }
  const auto found = flows_.find(packet->to.ip);
  if (found == flows_.end()) {
    wire_->send(make_refusal(*packet));
    return;
  }
  const FlowPtr flow = found->second;
  flow->last_packet = Clock::now();
  flow->terminus_finished |= (packet->flags & kFin) != 0;
  packet->readdress(flow->last.to, flow->last.from);
  flow->link->send(packet->view());
  if ((packet->flags & kRst) != 0) {
    cut(flow);
  }
}

// If the reset is behind what the sandbox has received, its next acknowledgement gets another.
void Terminus::cut(FlowPtr flow) {
  if (!flow->is_forgotten) {
    flow->link->send(make_refusal(flow->last));
  }
  forget(std::move(flow));
}

void Terminus::forget(FlowPtr flow) {
  flow->is_forgotten = true;
  flows_.erase(std::exchange(flow->alias, 0));
  flow->tether->cut();
  flow->arrived.set();
  auto& flows = flow->link->flows;
  const auto found = flows.find({flow->last.from.port, flow->last.to});
  if (found != flows.end() && found->second == flow) {
    flows.erase(found);
  }
}

Task<> Terminus::accept_connections() {
  while (true) {
    sockaddr_in peer{};
    socklen_t size = sizeof peer;
    Fd socket(accept4(listener_.fd(), reinterpret_cast<sockaddr*>(&peer), &size,
                      SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (socket) {
      if (const auto found = flows_.find(ntohl(peer.sin_addr.s_addr)); found != flows_.end()) {
        found->second->accepted = std::move(socket);
        found->second->arrived.set();
      }
    } else if (errno == EAGAIN) {
      co_await listener_.wait_readable(kNever);
    } else {
      failed_to_accept_at_ =
          errno == EMFILE || errno == ENFILE ? Clock::now() : failed_to_accept_at_;
      co_await sleep_for(10ms);
    }
  }
}

Task<> Terminus::forget_finished() {
  while (true) {
    co_await has_flows_.wait();
    co_await sleep_for(1s);
    std::vector<FlowPtr> ended;
    for (const auto& [alias, flow] : flows_) {
      if (has_ended(*flow)) {
        ended.push_back(flow);
      }
    }
    for (FlowPtr& flow : ended) {
      forget(std::move(flow));
    }
    if (flows_.empty()) {
      has_flows_.clear();
    }
  }
}

}  // namespace dsec::network
