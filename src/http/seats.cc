#include "http/seats.h"

#include <sys/socket.h>

namespace dsec::http {

Seats::Seat::Seat(Seats& seats, int socket) : seats_(seats) {
  auto& idle = seats.in(Phase::idle);
  entry_ = idle.insert(idle.end(), Entry{socket, Phase::idle, Clock::now()});
}

Seats::Seat::~Seat() {
  seats_.in(entry_->phase).erase(entry_);
  seats_.freed_.set();
}

void Seats::move(std::list<Entry>::iterator entry, Phase phase) {
  if (entry->phase == Phase::evicted) {
    return;
  }
  in(phase).splice(in(phase).end(), in(entry->phase), entry);
  entry->phase = phase;
  entry->since = Clock::now();
}

bool Seats::evict_one(const Limits& limits) {
  for (const auto& [phase, age] : {std::pair(Phase::idle, limits.evict_idle),
                                   std::pair(Phase::stalled, limits.evict_stalled)}) {
    auto& waiting = in(phase);
    if (!waiting.empty() && Clock::now() - waiting.front().since >= age) {
      shutdown(waiting.front().socket, SHUT_RDWR);
      move(waiting.begin(), Phase::evicted);
      return true;
    }
  }
  return false;
}

Task<> Seats::make_room(const Limits& limits) {
  // Connections come of age without any event, so look again soon.
  constexpr Duration kLookAgain = 20ms;
  while (in(Phase::idle).size() + in(Phase::stalled).size() + in(Phase::busy).size() >=
         limits.connections) {
    if (!evict_one(limits)) {
      freed_.clear();
      co_await freed_.wait(after(kLookAgain));
    }
  }
}

}  // namespace dsec::http
