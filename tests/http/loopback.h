// A server on a loopback port, with the event loop on its own thread, and raw sockets to call it.
#pragma once

#include <gmock/gmock.h>

#include <memory>
#include <thread>

#include "async/event.h"
#include "http/server.h"
#include "os/fd.h"

namespace dsec::http {

using Handler = std::function<Task<Result<>>(Exchange&)>;

// Errors are rendered as "CODE: MESSAGE".
class LoopbackServer {
 public:
  explicit LoopbackServer(Handler handler, const Limits& limits = {},
                          const std::string& address = "127.0.0.1:0");
  ~LoopbackServer();

  std::string url() const { return server_->url(); }
  void stop_listening() { server_.reset(); }

 private:
  std::unique_ptr<Server> server_;
  Event stop_;
  std::thread loop_;
};

// Answers with the method, the target's parts, and a body of up to 1 MiB.
Task<Result<>> echo(Exchange& exchange);

// Every wait gives up after ten seconds.
class RawSocket {
 public:
  explicit RawSocket(const LoopbackServer& server);

  bool send(std::string_view bytes);
  // All that has come since the last call, once it holds `text` or the connection ends.
  std::string read_until(std::string_view text);
  std::string read_to_end() { return read_until("text that never comes"); }
  // After a read: 0 for an orderly end, else errno.
  std::optional<int> ending() const { return ending_; }

 private:
  Fd socket_;
  std::optional<int> ending_;
};

}  // namespace dsec::http
