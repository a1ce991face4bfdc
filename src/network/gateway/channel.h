// One TCP connection, with or without TLS on it.
#pragma once

#include <memory>
#include <vector>

#include "async/stream.h"
#include "network/gateway/pace.h"

struct ssl_st;

namespace dsec::network {

using Tls = std::unique_ptr<ssl_st, void (*)(ssl_st*)>;

// Ties together the channels that serve one connection of a sandbox.
struct Tether {
  std::shared_ptr<Pace> pace;  // Of their writes, if any.
  std::vector<int> sockets;
  bool is_cut = false;

  // Makes every wait of theirs fail.
  void cut();
};

class Channel {
 public:
  Channel(Fd socket, std::shared_ptr<Tether> tether);
  ~Channel();

  // Zero at the end. The buffer is touched only just before the return, so many may share one.
  Task<Result<size_t>> read(std::span<char> buffer, Deadline deadline);
  // The next read gives these first.
  void unread(std::string_view bytes) { unread_.insert(0, bytes); }

  // The bytes need only last until its first wait.
  Task<Result<>> write(std::string_view bytes);
  // Tells the peer that nothing more is coming.
  Task<> finish();

  // What was unread is taken for the start of the handshake.
  Task<Result<>> start_tls(Tls tls);

  // Whether the peer has neither closed it nor sent anything.
  bool is_quiet() const;
  bool has_peer_left() const;
  // Its TLS peer closed it without saying so.
  bool has_ended_abruptly() const { return has_ended_abruptly_; }
  // How much to read at once, for a pace to be kept smoothly.
  size_t fair_share(size_t most) const;
  // This one, and all on its tether.
  void cut() { tether_->cut(); }
  Stream& stream() { return stream_; }

 private:
  Task<Result<size_t>> read_tls(std::span<char> buffer, Deadline deadline);
  Task<Result<size_t>> feed_tls(Deadline deadline);
  Task<Result<>> flush_tls();
  Task<Result<>> write_raw(std::string_view bytes);

  Stream stream_;
  std::shared_ptr<Tether> tether_;
  std::string unread_;
  Tls tls_{nullptr, nullptr};
  bool has_ended_abruptly_ = false;
};

using ChannelPtr = std::unique_ptr<Channel>;

}  // namespace dsec::network
