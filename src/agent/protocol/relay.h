// Carries any number of byte streams over a VM's one serial line. Both ends run this class.
//
// A frame is a kind, a 32-bit stream, a 16-bit size, the payload and a mark. Each stream has a
// window, so a slow reader holds up no other. A server may die in mid-frame, so a session starts
// with more zeros than a frame is long: they fill the torn frame, whose mark is then wrong, and
// mean nothing between frames. The host skips all that comes before the echo of its nonce.
#pragma once

#include <functional>
#include <map>

#include "agent/protocol/guest.h"
#include "os/fd.h"

namespace dsec::protocol {

class Relay {
 public:
  struct Handlers {
    // Only the guest has this one. It gives a non-blocking socket, or none.
    std::function<Fd(Service, uint16_t port)> connect;
    std::function<void(std::string_view)> on_note;
  };

  // The line's two directions, which must not block.
  static Result<Relay> make(Fd in, Fd out, Handlers handlers);

  // For the host, before all else.
  void greet(const std::string& nonce);
  bool greeted() const { return nonce_.empty(); }

  // For the host. Gives the caller's end of a new stream.
  Result<Fd> open(Service service, uint16_t port = 0);
  void send_note(std::string_view bytes);

  // While it is held, nothing is sent. `in` and `out` must be FIFOs that are open both ways: what
  // the other side has not yet read is taken back.
  void hold(bool held);

  // Moves some bytes, and gives whether it did. After false, wait for waker() to be readable.
  // An error means that the other side broke the rules.
  Result<bool> turn();
  int waker() const { return epoll_.get(); }

  size_t streams() const { return streams_.size(); }
  uint64_t bytes_heard() const { return bytes_heard_; }

 private:
  enum class Kind : uint8_t { nothing, hello, note, open, data, credit, close, shut };

  struct Stream {
    Fd socket;
    std::string pending;  // For the socket.
    size_t credit = 0;    // What the other side has room for.
    size_t owed = 0;      // Delivered, and not yet credited to it.
    bool readable = true;
    bool writable = true;
    bool hung_up = false;
    bool closed_there = false;
    // Of a stream to a port.
    bool half_closes = false;
    bool shut_here = false;   // The other side knows that no more will come.
    bool shut_there = false;  // The socket is to be told so, after `pending`.
    Deadline moved_at;        // When the other side last made room.
  };

  Relay() = default;

  bool is_guest() const { return handlers_.connect != nullptr; }
  void send(Kind kind, uint32_t stream, std::string_view payload = {});
  Result<> add_stream(uint32_t id, Fd socket, Service service);
  void accept(uint32_t id, std::string_view request);
  void collect_events();
  Result<bool> receive();
  Result<> take_frames();
  Result<> take(Kind kind, uint32_t id, std::string_view payload);
  bool deliver(uint32_t id, Stream& stream);
  bool forward(uint32_t id, Stream& stream);
  bool flush();

  Handlers handlers_;
  Fd in_;
  Fd out_;
  Fd epoll_;
  std::string nonce_;
  std::string inbox_;
  std::string outbox_;
  std::map<uint32_t, Stream> streams_;
  uint32_t last_stream_ = 0;
  uint32_t last_served_ = 0;
  uint64_t bytes_heard_ = 0;
  bool held_ = false;
};

}  // namespace dsec::protocol
