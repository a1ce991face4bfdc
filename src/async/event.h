// A flag that any number of tasks can wait for.
#pragma once

#include <memory>

#include "async/task.h"

namespace dsec {

class Event {
 public:
  Event();
  ~Event();

  void set();
  void clear() { set_ = false; }
  bool is_set() const { return set_; }

  // False if the deadline came first. The event must outlive the wait.
  Task<bool> wait(Deadline deadline = kNever);

 private:
  struct Waiters;

  std::unique_ptr<Waiters> waiters_;
  bool set_ = false;
};

}  // namespace dsec
