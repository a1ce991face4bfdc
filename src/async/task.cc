#include "async/task.h"

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "base/log.h"

namespace dsec {

namespace asio = boost::asio;

asio::io_context& event_loop() {
  // Never destroyed: suspended tasks point at objects that are gone by the time of exit.
  static auto* const loop = new asio::io_context(1);
  return *loop;
}

void run_loop(Task<> main) {
  const auto keep_running = asio::make_work_guard(event_loop());
  event_loop().restart();
  asio::co_spawn(event_loop(), std::move(main), [](const std::exception_ptr& thrown) {
    event_loop().stop();
    if (thrown) {
      std::rethrow_exception(thrown);
    }
  });
  event_loop().run();
}

void spawn(Task<> task) {
  asio::co_spawn(event_loop(), std::move(task), [](const std::exception_ptr& thrown) {
    try {
      if (thrown) {
        std::rethrow_exception(thrown);
      }
    } catch (const std::exception& exception) {
      log_warning("a task ended with an exception: ", exception.what());
    }
  });
}

void post(std::function<void()> function) { asio::post(event_loop(), std::move(function)); }

Task<> sleep_for(Duration duration) {
  asio::steady_timer timer(event_loop(), duration);
  co_await timer.async_wait(asio::use_awaitable);
}

Task<> let_others_run() { return asio::post(event_loop(), asio::use_awaitable); }

Task<> stop_signal() {
  asio::signal_set signals(event_loop(), SIGINT, SIGTERM);
  co_await signals.async_wait(asio::use_awaitable);
}

}  // namespace dsec
