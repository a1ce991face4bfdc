// The server's end of the relay to one guest, on the event loop.
#pragma once

#include "agent/protocol/relay.h"
#include "async/event.h"
#include "async/stream.h"

namespace dsec::vm {

class Line {
 public:
  // It starts out held. `on_failure` is called if the guest breaks the rules, or is silent for
  // too long while somebody waits for it.
  static Result<std::shared_ptr<Line>> open(int folder, std::function<void()> on_failure);
  Line(protocol::Relay relay, Fd waker) : relay_(std::move(relay)), waker_(std::move(waker)) {}

  Result<Fd> connect(protocol::Service service, uint16_t port = 0);

  // For when the VM has stopped, and when it runs again. The second sets its clock, and reseeds it.
  void hold();
  void release();
  // Takes in what the guest has sent. Gives whether there was any.
  bool drain();

  Task<bool> until_greeted(Deadline deadline);

  // Ends every stream.
  void close();

 private:
  static Task<> pump(std::shared_ptr<Line> self);
  Result<bool> turn();
  bool is_waited_for() const { return !held_ && relay_->streams() > 0; }

  std::optional<protocol::Relay> relay_;
  Stream waker_;
  std::function<void()> on_failure_;
  Event greeted_;
  bool held_ = true;
  uint64_t bytes_heard_ = 0;
  Deadline asked_at_;  // Whether it is there.
  unsigned unanswered_ = 0;
};

}  // namespace dsec::vm
