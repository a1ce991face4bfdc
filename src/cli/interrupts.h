// Descriptors that become readable when it is time to stop waiting.
#pragma once

#include <initializer_list>

#include "base/units.h"
#include "os/fd.h"

namespace dsec::cli {

// Blocks the signals for good, in this thread and those that it starts, and queues them on a
// descriptor instead. One that the process was told to ignore, as by nohup, stays ignored.
Result<Fd> catch_signals(std::initializer_list<int> signals);

// Zero if none is queued.
int take_signal(const Fd& signals);

// Sleeps, unless `interrupt` is or becomes readable: then it fails with os_error ECANCELED.
Result<> pause_for(Duration duration, int interrupt);

// Waits for poll() events. False if `interrupt` is readable.
bool wait_until_ready(int fd, short events, int interrupt);

inline bool was_interrupted(const Error& error) { return error.os_error == ECANCELED; }

// As a shell reports a death by that signal.
constexpr int exit_code_for_signal(int signal) { return 128 + signal; }

// Zero, the error, or the code for the signal that interrupted the work.
Result<int> exit_code_after(const Result<>& work, const Fd& signals);

}  // namespace dsec::cli
