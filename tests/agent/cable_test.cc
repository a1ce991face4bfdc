#include "agent/container/cable.h"

#include <gtest/gtest.h>
#include <netinet/in.h>
#include <rapidcheck/gtest.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <thread>

#include "os/file.h"
#include "os/socket.h"

namespace dsec::agent {
namespace {

std::string framed(std::string_view frame) {
  const uint32_t length = htonl(static_cast<uint32_t>(frame.size()));
  return std::string(reinterpret_cast<const char*>(&length), sizeof length).append(frame);
}

Fd with_patience(Fd socket) {
  const timeval patience{.tv_sec = 30};
  fcntl(socket.get(), F_SETFL, 0);
  setsockopt(socket.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  return socket;
}

std::string receive(const Fd& socket, size_t size, int flags = MSG_WAITALL) {
  std::string bytes(size, '\0');
  bytes.resize(std::max<ssize_t>(recv(socket.get(), bytes.data(), size, flags), 0));
  return bytes;
}

struct Cabling {
  Cabling() {
    int ends[2];
    socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0, ends);
    guest = with_patience(Fd(ends[0]));
    thread = std::jthread([this, cable = Cable(*listen_at(path), Fd(ends[1]))]() mutable {
      while (cable.turn(stop.get())) {
      }
    });
  }

  ~Cabling() {
    eventfd_write(stop.get(), 1);
    unlink(path.c_str());
  }

  Fd plug() const { return with_patience(*connect_to(path)); }
  std::string next_at_guest() const { return receive(guest, 2 * Cable::kLargestFrame, 0); }

  const std::string path = cat(testing::TempDir(), "cable-", getpid());
  Fd stop{eventfd(0, 0)};
  Fd guest;
  std::jthread thread;
};

const std::string kSmallFrame(60, 's');

RC_GTEST_PROP(Cable, FramesArriveWholeHoweverTheStreamIsCut, ()) {
  const auto sizes =
      *rc::gen::resize(12, rc::gen::container<std::vector<size_t>>(rc::gen::resize(
                               100, rc::gen::inRange<size_t>(14, Cable::kLargestFrame + 1))));
  const size_t piece = *rc::gen::inRange<size_t>(301, 100'000);
  std::string stream;
  for (const size_t size : sizes) {
    stream += framed(std::string(size, static_cast<char>(size)));
  }
  const Cabling cabling;
  const Fd peer = cabling.plug();
  std::string echoed;
  std::jthread writer([&] {
    for (size_t at = 0; at < stream.size(); at += piece) {
      std::ignore = write_all(peer.get(), std::string_view(stream).substr(at, piece));
    }
  });
  for (const size_t size : sizes) {
    RC_ASSERT(write_all(cabling.guest.get(), cabling.next_at_guest()).has_value());
    echoed += receive(peer, 4 + size);
  }
  RC_ASSERT(echoed == stream);
}

TEST(Cable, ANewPeerStartsAtAFrameThoughTheLastLeftWithinOne) {
  const Cabling cabling;
  const Fd first = cabling.plug();
  ASSERT_TRUE(write_all(first.get(), framed(kSmallFrame) + framed(kSmallFrame).substr(0, 30)));
  ASSERT_EQ(cabling.next_at_guest(), kSmallFrame);
  const std::string large(60'001, 'l');
  ASSERT_TRUE(write_all(cabling.guest.get(), large));
  ASSERT_EQ(receive(first, 100).size(), 100);
  while (send(cabling.guest.get(), large.data(), large.size(), MSG_DONTWAIT) > 0) {
  }

  const Fd second = cabling.plug();
  const std::string greeting(20, 'g');
  ASSERT_TRUE(write_all(second.get(), framed(greeting)));
  EXPECT_EQ(cabling.next_at_guest(), greeting);
  const std::jthread writer([&] { std::ignore = write_all(cabling.guest.get(), kSmallFrame); });
  std::string length;
  while ((length = receive(second, 4)) == framed(large).substr(0, 4)) {
    ASSERT_EQ(receive(second, large.size()), large);
  }
  EXPECT_EQ(length + receive(second, kSmallFrame.size()), framed(kSmallFrame));
}

TEST(Cable, APeerThatSendsAnImpossibleLengthIsCutOff) {
  const Cabling cabling;
  for (const size_t size : {size_t{0}, Cable::kLargestFrame + 1}) {
    const Fd peer = cabling.plug();
    ASSERT_TRUE(write_all(peer.get(), framed(std::string(size, 'x')).substr(0, 4)));
    char byte = 0;
    EXPECT_EQ(recv(peer.get(), &byte, 1, 0), 0);
  }
}

}  // namespace
}  // namespace dsec::agent
