// The bound on open connections, and who gives way when it is reached.
#pragma once

#include <array>
#include <list>

#include "async/event.h"
#include "http/server.h"

namespace dsec::http {

// What a connection is waiting for.
enum class Phase : uint8_t {
  idle,     // The client, with no request in progress.
  stalled,  // The client, within a request.
  busy,     // The handler.
  evicted,
};

class Seats {
 public:
  struct Entry {
    int socket;
    Phase phase;
    Deadline since;
  };

  // One connection's place. Eviction shuts its socket down, which ends any wait on it.
  class Seat {
   public:
    Seat(Seats& seats, int socket);
    Seat(const Seat&) = delete;
    Seat& operator=(const Seat&) = delete;
    ~Seat();

    void enter(Phase phase) { seats_.move(entry_, phase); }
    bool evicted() const { return entry_->phase == Phase::evicted; }

   private:
    Seats& seats_;
    std::list<Entry>::iterator entry_;
  };

  // Returns once there is room for one more, evicting if it must.
  Task<> make_room(const Limits& limits);

  // False if no connection has waited for its client long enough.
  bool evict_one(const Limits& limits);

 private:
  std::list<Entry>& in(Phase phase) { return lists_[static_cast<size_t>(phase)]; }
  void move(std::list<Entry>::iterator entry, Phase phase);

  // By phase, the oldest first. Entries are spliced, so a change of phase allocates nothing.
  std::array<std::list<Entry>, 4> lists_;
  Event freed_;
};

}  // namespace dsec::http
