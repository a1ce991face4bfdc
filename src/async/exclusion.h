// Lets one task at a time do something that has waits in it.
#pragma once

#include "async/event.h"

namespace dsec {

class Exclusion {
 public:
  // Call Turn's constructor straight after it.
  Task<> until_free() {
    while (const auto taken = taken_) {
      co_await taken->wait();
    }
  }
  bool is_taken() const { return taken_ != nullptr; }

  class Turn {
   public:
    explicit Turn(Exclusion& exclusion) : exclusion_(exclusion) {
      exclusion_.taken_ = std::make_shared<Event>();
    }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() { std::exchange(exclusion_.taken_, nullptr)->set(); }

   private:
    Exclusion& exclusion_;
  };

 private:
  std::shared_ptr<Event> taken_;
};

}  // namespace dsec
