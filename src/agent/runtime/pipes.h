// The agent's ends of pipes and sockets. Nothing here blocks.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "agent/runtime/poller.h"

namespace dsec::agent {

// What is there to read, valid until the next call; empty if nothing is. Nothing at the end.
std::optional<std::string_view> read_available(const Fd& fd, size_t most = 64 * kKiB);

// The same from a Unix socket, with the descriptors that come along.
std::optional<std::string_view> read_available(const Fd& socket, std::vector<Fd>& carried);

// How much a pipe holds now. Reading only this much cannot be drawn out by a writer.
size_t bytes_waiting(const Fd& pipe);

// Bytes on their way into a descriptor.
class Outbox {
 public:
  void add(std::string bytes);
  // False if nobody reads any more. The bytes are then dropped.
  bool flush(const Fd& fd);
  size_t size() const { return bytes_.size() - sent_; }
  bool empty() const { return size() == 0; }

 private:
  std::string bytes_;
  size_t sent_ = 0;
};

// Reads and drops what background processes write after their command has been answered.
// Closing the pipe instead would kill them with SIGPIPE.
class Sink {
 public:
  void take(Fd pipe);
  void wait_on(Poller& poller) const;
  void advance(const Poller& poller);

 private:
  std::vector<Fd> pipes_;
};

}  // namespace dsec::agent
