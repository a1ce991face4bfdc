// The process of the next call, made ahead of it, which waits to be told what to run.
#pragma once

#include "agent/protocol/calls.h"
#include "agent/runtime/workload.h"
#include "os/file.h"
#include "os/socket.h"

namespace dsec::agent {

// The user and group of every call: nobody.
constexpr uid_t kCaller = 65534;

// What all of a worker's processes start from.
struct Bench {
  Workload workload;
  Leaf leaf;
  std::vector<std::string> env;
};

struct Spare {
  pid_t pid = 0;
  Fd input;  // A file in memory.
  Pipe out;
  Pipe err;
  SocketPair orders;

  // With no process yet.
  static Result<Spare> make();
  // Closes the ends that the process has.
  void handed_over();
};

// For a forked child: its limits, streams, signals and folder, and no way to gain privileges.
Result<> enter_bench(const Bench& bench, const Spare& streams);

// The same for one of the worker's own programs, which it then becomes. That runs as root with
// `capabilities`, and has `extra`, unless it is negative, as descriptor 3.
Result<pid_t> start_as_root(Bench& bench, const Spare& streams,
                            const std::vector<std::string>& argv, uint64_t capabilities,
                            int extra = -1);

// The file that a call would run for this name.
std::optional<std::string> find_program(const std::string& name,
                                        const std::vector<std::string>& env);

// From /proc/PID/status. Zero if it is not there.
uint64_t status_number(pid_t pid, std::string_view key);

// A spare that will exec a program, and what makes it do so.
Result<Spare> fork_spare(Bench& bench);
Result<std::string> exec_orders(const Bench& bench, const protocol::Call& call);

}  // namespace dsec::agent
