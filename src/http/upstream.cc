#include "http/upstream.h"

#include <sys/socket.h>

namespace dsec::http {

Failure service_failure(std::string_view what) {
  return Failure(Error{Code::port_failed, cat("the service ", what), Executed::unknown});
}

Failure Upstream::failure_of(const Error& error) const {
  return cut_ ? Failure(*cut_)
              : service_failure(cat("broke the connection: ", std::strerror(error.os_error)));
}

Task<Result<size_t>> Upstream::read_some(std::span<char> buffer) {
  const auto count = co_await stream_.read_some(buffer, kNever);
  if (cut_ || !count) {
    co_return failure_of(count ? Error() : count.error());
  }
  moved_at_ = Clock::now();
  co_return count;
}

Task<Result<>> Upstream::write(std::string_view bytes) {
  moved_at_ = Clock::now();
  if (const auto woken = co_await wake(); !woken) {
    cut(woken.error());
  }
  if (const auto written = co_await stream_.write(bytes, {}, idle_limit_); !written) {
    co_return failure_of(written.error());
  }
  co_return ok();
}

void Upstream::end_writing() { shutdown(stream_.fd(), SHUT_WR); }

void Upstream::cut(Error reason) {
  if (!cut_) {
    reason.executed = Executed::unknown;
    cut_ = std::move(reason);
  }
  shutdown(stream_.fd(), SHUT_RDWR);
  stream_.cancel();
}

Task<> Upstream::watch(Event& done, Event& ended, const std::function<bool()>& caller_gone,
                       const std::function<void()>& on_cut) {
  while (true) {
    co_await done.wait(after(kCheckEvery));
    if (done.is_set()) {
      break;
    }
    if (const auto sound = check(); !sound) {
      cut(sound.error());
    } else if (caller_gone()) {
      cut(fail(Code::invalid_request, "the client is gone").value());
    } else if (Clock::now() > moved_at_ + idle_limit_) {
      cut(service_failure(cat("was silent for ", idle_limit_ / 1s, " s (ports.idle_s)")).value());
    }
    if (cut_) {
      on_cut();
    }
  }
  ended.set();
}

Task<Result<>> Upstream::watch_over(Task<Result<>> work, const std::function<bool()>& caller_gone,
                                    const std::function<void()>& on_cut) {
  Event done;
  Event ended;
  spawn(watch(done, ended, caller_gone, on_cut));
  auto result = co_await std::move(work);
  done.set();
  co_await ended.wait();
  // A service that is killed with its sandbox has not failed.
  if (!result && result.error().code == Code::port_failed) {
    if (auto sound = check(); !sound) {
      sound.error().executed = Executed::unknown;
      co_return sound;
    }
  }
  co_return result;
}

}  // namespace dsec::http
