#include "agent/protocol/relay.h"

#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>

namespace dsec::protocol {
namespace {

constexpr size_t kHeader = 7;
constexpr size_t kLargestPayload = 16 * kKiB - kHeader - 1;
constexpr char kMark = '\xa5';
constexpr size_t kWindow = 256 * kKiB;
constexpr size_t kFullOutbox = 64 * kKiB;
constexpr size_t kMostStreams = 2048;
constexpr Duration kPortPatience = 60s;

void put_number(std::string& out, uint64_t number, int bytes) {
  for (int index = 0; index < bytes; ++index) {
    out += static_cast<char>(number >> (8 * index));
  }
}

uint32_t number_in(std::string_view bytes) {
  uint32_t number = 0;
  for (size_t index = std::min<size_t>(bytes.size(), 4); index-- > 0;) {
    number = number << 8 | static_cast<uint8_t>(bytes[index]);
  }
  return number;
}

Result<> watch(int epoll, int fd, uint32_t events, uint32_t id) {
  epoll_event event{.events = events | EPOLLET, .data = {.u32 = id}};
  DSEC_SYS(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event), "watch a descriptor");
  return {};
}

}  // namespace

Result<Relay> Relay::make(Fd in, Fd out, Handlers handlers) {
  DSEC_TRY(epoll, own_fd(epoll_create1(EPOLL_CLOEXEC), "make an epoll"));
  DSEC_CHECK(watch(epoll.get(), in.get(), EPOLLIN, 0));
  DSEC_CHECK(watch(epoll.get(), out.get(), EPOLLOUT, 0));
  Relay relay;
  relay.handlers_ = std::move(handlers);
  relay.in_ = std::move(in);
  relay.out_ = std::move(out);
  relay.epoll_ = std::move(epoll);
  return relay;
}

void Relay::send(Kind kind, uint32_t stream, std::string_view payload) {
  outbox_ += static_cast<char>(kind);
  put_number(outbox_, stream, 4);
  put_number(outbox_, payload.size(), 2);
  outbox_ += payload;
  outbox_ += kMark;
}

void Relay::greet(const std::string& nonce) {
  nonce_ = nonce;
  outbox_.append(kHeader + kLargestPayload + 1, '\0');
  send(Kind::hello, 0, nonce);
}

void Relay::send_note(std::string_view bytes) {
  send(Kind::note, 0, bytes);
  flush();
}

Result<> Relay::add_stream(uint32_t id, Fd socket, Service service) {
  DSEC_CHECK(watch(epoll_.get(), socket.get(), EPOLLIN | EPOLLOUT, id));
  streams_[id] = {.socket = std::move(socket),
                  .credit = kWindow,
                  .half_closes = service == Service::port,
                  .moved_at = Clock::now()};
  return {};
}

void Relay::accept(uint32_t id, std::string_view request) {
  const uint32_t number = number_in(request);
  const auto service = static_cast<Service>(number & 0xff);
  Fd socket = handlers_.connect(service, static_cast<uint16_t>(number >> 8));
  if (!socket || !add_stream(id, std::move(socket), service)) {
    send(Kind::close, id);
  } else if (service == Service::port) {
    --streams_[id].credit;
    send(Kind::data, id, "+");
  }
}

Result<Fd> Relay::open(Service service, uint16_t port) {
  // A guest that reads nothing must not make the outbox grow.
  if (streams_.size() >= kMostStreams || outbox_.size() > kMiB) {
    errno = EAGAIN;
    return fail_errno("open a stream to the VM");
  }
  int ends[2];
  DSEC_SYS(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends), "socketpair");
  Fd callers(ends[0]);
  last_stream_ = last_stream_ % UINT32_MAX + 1;
  DSEC_CHECK(add_stream(last_stream_, Fd(ends[1]), service));
  std::string request(1, static_cast<char>(service));
  put_number(request, port, 2);
  send(Kind::open, last_stream_, request);
  return callers;
}

void Relay::hold(bool held) {
  held_ = held;
  int waiting = 0;
  if (!held) {
    flush();
  } else if (ioctl(out_.get(), FIONREAD, &waiting) == 0 && waiting > 0) {
    // In one read, so that the other side has a beginning and this the whole rest.
    std::string rest(static_cast<size_t>(waiting), '\0');
    rest.resize(static_cast<size_t>(std::max<ssize_t>(read(out_.get(), rest.data(), waiting), 0)));
    outbox_.insert(0, rest);
  }
}

void Relay::collect_events() {
  std::array<epoll_event, 64> events{};
  for (int count = events.size(); count == events.size();) {
    count = epoll_wait(epoll_.get(), events.data(), events.size(), 0);
    for (int index = 0; index < count; ++index) {
      if (const auto found = streams_.find(events[index].data.u32); found != streams_.end()) {
        found->second.readable = found->second.writable = true;
        found->second.hung_up = (events[index].events & EPOLLHUP) != 0;
      }
    }
  }
}

Result<bool> Relay::receive() {
  static char buffer[64 * kKiB];
  const ssize_t count = outbox_.size() > kMiB ? 0 : read(in_.get(), buffer, sizeof buffer);
  if (count <= 0) {
    return false;
  }
  bytes_heard_ += static_cast<uint64_t>(count);
  inbox_.append(buffer, static_cast<size_t>(count));
  if (!greeted()) {
    const size_t echo = inbox_.find(nonce_);
    if (echo == std::string::npos) {
      inbox_.erase(0, inbox_.size() - std::min(inbox_.size(), nonce_.size()));
      return true;
    }
    inbox_.erase(0, echo + std::exchange(nonce_, "").size());
  }
  DSEC_CHECK(take_frames());
  return true;
}

Result<> Relay::take_frames() {
  std::string_view rest = inbox_;
  while (true) {
    rest.remove_prefix(std::min(rest.find_first_not_of('\0'), rest.size()));
    const size_t size = rest.size() < kHeader ? 0 : number_in(rest.substr(5, 2));
    if (size <= kLargestPayload && rest.size() <= kHeader + size) {
      break;
    }
    const bool whole = size <= kLargestPayload && rest[kHeader + size] == kMark;
    if (whole) {
      const auto kind = static_cast<Kind>(rest[0]);
      DSEC_CHECK(take(kind, number_in(rest.substr(1, 4)), rest.substr(kHeader, size)));
    } else if (!is_guest()) {
      return fail(Code::internal, "the guest sent a malformed frame");
    }
    rest.remove_prefix(size <= kLargestPayload ? kHeader + size + 1 : 1);
  }
  inbox_ = std::string(rest);
  return {};
}

Result<> Relay::take(Kind kind, uint32_t id, std::string_view payload) {
  const auto found = streams_.find(id);
  if (kind == Kind::hello && is_guest()) {
    streams_.clear();
    outbox_ = payload;
  } else if (kind == Kind::note && handlers_.on_note) {
    handlers_.on_note(payload);
  } else if (kind == Kind::open && is_guest()) {
    accept(id, payload);
  } else if (found == streams_.end()) {
    return {};  // This side has closed it.
  } else if (kind == Kind::data) {
    Stream& stream = found->second;
    if (stream.pending.size() + stream.owed + payload.size() > kWindow) {
      return fail(Code::internal, "the other side overran a stream's window");
    }
    stream.pending += payload;
  } else if (kind == Kind::credit) {
    found->second.credit = std::min(found->second.credit + number_in(payload), kWindow);
    found->second.moved_at = Clock::now();
  } else if (kind == Kind::shut) {
    found->second.shut_there = found->second.half_closes;
  } else if (kind == Kind::close) {
    found->second.closed_there = true;
  }
  return {};
}

bool Relay::deliver(uint32_t id, Stream& stream) {
  if (stream.pending.empty() && std::exchange(stream.shut_there, false)) {
    shutdown(stream.socket.get(), SHUT_WR);
    return true;
  }
  if (stream.pending.empty() || !stream.writable) {
    return false;
  }
  const ssize_t count =
      ::send(stream.socket.get(), stream.pending.data(), stream.pending.size(), MSG_NOSIGNAL);
  if (count < 0 && errno == EAGAIN) {
    stream.writable = false;
    return false;
  }
  // If its reader has gone, the bytes are dropped, and what that reader wrote still goes out.
  const size_t taken = count < 0 ? stream.pending.size() : static_cast<size_t>(count);
  stream.pending.erase(0, taken);
  stream.owed += taken;
  if (stream.owed >= kWindow / 4) {
    std::string amount;
    put_number(amount, std::exchange(stream.owed, 0), 4);
    send(Kind::credit, id, amount);
  }
  return true;
}

bool Relay::forward(uint32_t id, Stream& stream) {
  if (stream.closed_there) {
    if (stream.pending.empty()) {
      stream.socket.reset();
    }
    return false;
  }
  const bool has_room = stream.credit > 0 && outbox_.size() < kFullOutbox;
  // A server that has left does not wait for a guest that takes nothing. On a stream to a port,
  // what it wrote before it left is still wanted.
  const bool given_up = stream.credit == 0 && stream.hung_up && !is_guest() &&
                        (!stream.half_closes || Clock::now() > stream.moved_at + kPortPatience);
  if (!given_up && (!stream.readable || !has_room)) {
    return false;
  }
  static char buffer[kLargestPayload];
  const ssize_t count =
      given_up ? 0 : read(stream.socket.get(), buffer, std::min(stream.credit, sizeof buffer));
  if (count < 0 && errno == EAGAIN) {
    stream.readable = false;
    return false;
  }
  if (count == 0 && stream.half_closes && !stream.hung_up) {
    stream.readable = false;
    if (!std::exchange(stream.shut_here, true)) {
      send(Kind::shut, id);
    }
    return true;
  }
  if (count <= 0) {
    send(Kind::close, id);
    stream.socket.reset();
    return true;
  }
  stream.credit -= static_cast<size_t>(count);
  send(Kind::data, id, {buffer, static_cast<size_t>(count)});
  return true;
}

bool Relay::flush() {
  if (held_ || outbox_.empty()) {
    return false;
  }
  const ssize_t count = write(out_.get(), outbox_.data(), outbox_.size());
  if (count <= 0) {
    return false;
  }
  outbox_.erase(0, static_cast<size_t>(count));
  if (outbox_.empty() && streams_.empty()) {
    outbox_.shrink_to_fit();
  }
  return true;
}

Result<bool> Relay::turn() {
  collect_events();
  DSEC_TRY(moved, receive());
  // From another stream each time, so that a busy one cannot keep the outbox to itself.
  const auto first = streams_.upper_bound(last_served_);
  for (const auto& [begin, end] : {std::pair(first, streams_.end()), {streams_.begin(), first}}) {
    for (auto entry = begin; entry != end; ++entry) {
      moved |= deliver(entry->first, entry->second);
      if (forward(entry->first, entry->second)) {
        moved = true;
        last_served_ = entry->first;
      }
    }
  }
  std::erase_if(streams_, [](const auto& entry) { return !entry.second.socket; });
  return flush() || moved;
}

}  // namespace dsec::protocol
