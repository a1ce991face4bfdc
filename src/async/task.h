// Coroutines on the process's one event loop. Unless it says otherwise, everything in this
// folder is called from the loop's thread alone.
//
// GCC 12 destroys a braced aggregate or a capturing lambda twice when it is a temporary inside
// a co_await expression. Give such a value a name on the line before. It also gives a wrong frame
// to a coroutine that has no local variable and awaits in a condition.
#pragma once

#include <functional>
#include <utility>
// clang-format off
#include <boost/asio/awaitable.hpp>
// clang-format on

#include "base/result.h"
#include "base/units.h"

namespace boost::asio {
class io_context;
}

namespace dsec {

template <class T = void>
using Task = boost::asio::awaitable<T>;

boost::asio::io_context& event_loop();

// Runs the loop until `main` ends. Other tasks stay suspended.
void run_loop(Task<> main);

// Starts a task that nobody waits for. It may run, up to its first wait, before this returns.
void spawn(Task<> task);

// Runs a function on the loop. Any thread may call it.
void post(std::function<void()> function);

Task<> sleep_for(Duration duration);

// Goes to the back of the loop's queue.
Task<> let_others_run();

// Waits for SIGINT or SIGTERM.
Task<> stop_signal();

}  // namespace dsec
