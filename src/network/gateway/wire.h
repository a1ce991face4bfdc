// The gateway's end of a TUN device or of a VM's network card, as a carrier of IP packets.
#pragma once

#include <functional>
#include <memory>

#include "async/stream.h"
#include "network/formats/ethernet.h"
#include "network/messages.h"

namespace dsec::network {

class Wire : public std::enable_shared_from_this<Wire> {
 public:
  // Takes a packet, which it may change and must not keep. Gives when to read the next.
  using Receiver = std::function<Deadline(std::span<char>)>;

  Wire(Fd descriptor, WireKind kind) : stream_(std::move(descriptor)), kind_(kind) {}
  ~Wire();

  // Reads until the far end has gone, or until close().
  Task<> run(Receiver receiver);
  // Drops the packet if the far end is too far behind.
  void send(std::string_view packet);

  bool is_open() const { return is_open_; }
  void close();

 private:
  // Gives when to go on, or nothing if no input is waiting.
  std::optional<Deadline> read_once(const Receiver& receiver);
  Deadline take_frames(std::span<char> input, const Receiver& receiver);
  void send_frame(std::string_view head, std::string_view rest);
  Task<> flush(std::shared_ptr<Wire> keep_alive);

  Stream stream_;
  WireKind kind_;
  bool is_open_ = true;
  Ethernet ethernet_;
  std::string partial_;  // The start of a frame.
  std::string backlog_;
  bool flushing_ = false;
};

}  // namespace dsec::network
