// A connection to a service that a proxy stands before, and the watch that is kept on it.
#pragma once

#include <optional>

#include "async/event.h"
#include "async/stream.h"

namespace dsec::http {

class Upstream {
 public:
  static constexpr Duration kCheckEvery = 1s;

  // It is cut when no byte has moved, either way, for `idle_limit`.
  Upstream(Fd socket, Duration idle_limit) : stream_(std::move(socket)), idle_limit_(idle_limit) {}
  virtual ~Upstream() = default;

  // After a cut, these give its reason. Any other failure is port_failed.
  Task<Result<size_t>> read_some(std::span<char> buffer);
  Task<Result<>> write(std::string_view bytes);

  // Tells the service that no more will come.
  void end_writing();

  // Ends every wait on it. The first reason stays.
  void cut(Error reason);

  // Runs `work`. Meanwhile it is cut if it is idle, or check() fails, or the caller has gone, and
  // `on_cut` is then called.
  Task<Result<>> watch_over(Task<Result<>> work, const std::function<bool()>& caller_gone,
                            const std::function<void()>& on_cut);

  Duration idle_limit() const { return idle_limit_; }

 protected:
  // Before each write.
  virtual Task<Result<>> wake() = 0;
  // Called every kCheckEvery.
  virtual Result<> check() = 0;

 private:
  Task<> watch(Event& done, Event& ended, const std::function<bool()>& caller_gone,
               const std::function<void()>& on_cut);
  Failure failure_of(const Error& error) const;

  Stream stream_;
  Duration idle_limit_;
  Deadline moved_at_ = Clock::now();
  std::optional<Error> cut_;
};

// The service's own doing.
Failure service_failure(std::string_view what);

}  // namespace dsec::http
