#include "agent/protocol/relay.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>
#include <sys/socket.h>

#include "os/file.h"

namespace dsec::protocol {
namespace {

// As the server holds a FIFO: open both ways.
Fd reopen(const Pipe& pipe) {
  return *open_at(AT_FDCWD, cat("/proc/self/fd/", pipe.reader.get()), O_RDWR | O_NONBLOCK);
}

std::string take(const Fd& socket) {
  std::string bytes(64 * kKiB, '\0');
  bytes.resize(std::max<ssize_t>(read(socket.get(), bytes.data(), bytes.size()), 0));
  return bytes;
}

bool has_ended(const Fd& socket) {
  char byte = 0;
  return recv(socket.get(), &byte, 1, MSG_PEEK) == 0;
}

constexpr uint16_t kClosedPort = 65535;

struct Ends {
  Ends() {
    const auto connect = [this](Service, uint16_t port) {
      if (port == kClosedPort) {
        return Fd();
      }
      int pair[2];
      socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair);
      accepted.emplace_back(pair[0]);
      return Fd(pair[1]);
    };
    guest = *Relay::make(reopen(down), reopen(up), {connect, {}});
    restart_host();
  }

  void restart_host() {
    host = *Relay::make(reopen(up), reopen(down), {});
    host->greet(cat("a nonce of this session: ", ++sessions));
  }

  void settle() {
    for (bool moved = true; moved;) {
      moved = *host->turn();
      moved = *guest->turn() || moved;
    }
  }

  Pipe down = *make_pipe();
  Pipe up = *make_pipe();
  std::optional<Relay> host;
  std::optional<Relay> guest;
  std::vector<Fd> accepted;
  int sessions = 0;
};

TEST(Relay, EachDirectionToAPortEndsByItself) {
  Ends ends;
  const Fd refused = *ends.host->open(Service::port, kClosedPort);
  const Fd caller = *ends.host->open(Service::port, 80);
  ends.settle();
  EXPECT_TRUE(has_ended(refused));
  EXPECT_EQ(take(caller).size(), 1);
  const Fd& service = ends.accepted.at(0);
  shutdown(service.get(), SHUT_WR);
  ends.settle();
  EXPECT_TRUE(has_ended(caller));

  // More than the window is on its way when the caller ends too.
  const std::string piece(64 * kKiB, 'x');
  size_t left = 0;
  for (ssize_t count = 0; count >= 0; count = write(caller.get(), piece.data(), piece.size())) {
    left += count;
    ends.settle();
  }
  shutdown(caller.get(), SHUT_WR);
  for (ends.settle(); !has_ended(service); ends.settle()) {
    left -= take(service).size();
  }
  EXPECT_EQ(left, 0);
  EXPECT_EQ(ends.host->streams() + ends.guest->streams(), 0);
}

TEST(Relay, AStreamThatNobodyReadsHoldsUpNoOther) {
  Ends ends;
  const Fd stuck = *ends.host->open(Service::agent);
  const Fd other = *ends.host->open(Service::agent);
  const std::string piece(64 * kKiB, 'x');
  size_t sent = 0;
  for (ssize_t count = 1; count > 0; count = write(stuck.get(), piece.data(), piece.size())) {
    sent += count;
    ends.settle();
  }
  EXPECT_LT(sent, 2 * kMiB);
  ASSERT_TRUE(write_all(other.get(), "through"));
  ends.settle();
  EXPECT_EQ(take(ends.accepted.at(1)), "through");
}

TEST(Relay, WhatWasWrittenBeforeACloseArrives) {
  Ends ends;
  const Fd ours = *ends.host->open(Service::agent);
  ends.settle();
  ASSERT_TRUE(write_all(ends.accepted.at(0).get(), "last words"));
  ends.accepted.clear();
  ends.settle();
  EXPECT_EQ(take(ours), "last words");
  EXPECT_TRUE(has_ended(ours));
  EXPECT_EQ(ends.host->streams() + ends.guest->streams(), 0);
}

RC_GTEST_PROP(Relay, HoldsAtAnyMomentKeepTheBytesInOrder, ()) {
  Ends ends;
  const Fd ours = *ends.host->open(Service::agent);
  ends.settle();
  std::string sent;
  std::string received;
  for (const int size : *rc::gen::container<std::vector<int>>(rc::gen::inRange(1, 40'000))) {
    const std::string piece(size, static_cast<char>(size));
    sent += piece.substr(0, std::max<ssize_t>(write(ours.get(), piece.data(), size), 0));
    std::ignore = ends.host->turn();
    ends.host->hold(size % 2 == 0);
    std::ignore = size % 3 == 0 ? ends.guest->turn() : true;
    received += take(ends.accepted[0]);
  }
  ends.host->hold(false);
  for (size_t before = SIZE_MAX; std::exchange(before, received.size()) != received.size();) {
    ends.settle();
    received += take(ends.accepted[0]);
  }
  RC_ASSERT(received == sent);
}

RC_GTEST_PROP(Relay, AFrameTornByAServersDeathIsNeverDelivered, ()) {
  Ends ends;
  const Fd ours = *ends.host->open(Service::agent);
  ends.settle();
  RC_ASSERT(write_all(ours.get(), std::string(5000, 'x')).has_value());
  std::ignore = ends.host->turn();
  const std::string frame = take(reopen(ends.down));
  const size_t kept = *rc::gen::resize(100, rc::gen::inRange<size_t>(0, frame.size()));
  RC_ASSERT(write_all(ends.down.writer.get(), frame.substr(0, kept)).has_value());
  RC_ASSERT(write_all(ends.up.writer.get(), "\4 half an answer").has_value());
  ends.restart_host();
  const Fd fresh = *ends.host->open(Service::agent);
  RC_ASSERT(write_all(fresh.get(), "whole").has_value());
  ends.settle();
  RC_ASSERT(ends.host->greeted() && has_ended(ends.accepted.at(0)));
  RC_ASSERT(take(ends.accepted.at(1)) == "whole");
}

RC_GTEST_PROP(Relay, NoiseFromAGuestOpensNoStream, (const std::vector<std::string>& payloads)) {
  Ends ends;
  const Fd ours = *ends.host->open(Service::agent);
  ends.settle();
  for (const std::string& payload : payloads) {
    const auto small = [] { return static_cast<char>(*rc::gen::inRange(0, 9)); };
    const char size = static_cast<char>(payload.size() + (small() == 0 ? 1 : 0));
    const std::string head{small(), small(), '\0', '\0', '\0', size, '\0'};
    RC_ASSERT(write_all(ends.up.writer.get(), cat(head, payload, '\xa5')).has_value());
    if (!ends.host->turn()) {
      break;
    }
  }
  RC_ASSERT(ends.host->streams() <= 1U);
}

TEST(Relay, AGuestCannotSendPastTheWindow) {
  Ends ends;
  const Fd unread = *ends.host->open(Service::agent);
  ends.settle();
  const std::string frame = cat(std::string("\4\1\0\0\0\0\x20", 7), std::string(8192, 'x'), '\xa5');
  size_t sent = 0;
  for (; sent < 8 * kMiB && ends.host->turn(); sent += frame.size()) {
    ASSERT_TRUE(write_all(ends.up.writer.get(), frame));
  }
  EXPECT_LT(sent, kMiB);
}

}  // namespace
}  // namespace dsec::protocol
