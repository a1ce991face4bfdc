// A loopback HTTP server that answers each request with whatever bytes a test gives it.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "os/fd.h"

namespace dsec::store {

class ScriptedServer {
 public:
  // Takes a request's line and headers, one request at a time, and gives the whole answer. An
  // empty one leaves the client waiting. "connection: close" in it ends the connection.
  using Script = std::function<std::string(const std::string& head)>;

  explicit ScriptedServer(Script script);
  ScriptedServer(const ScriptedServer&) = delete;
  ScriptedServer& operator=(const ScriptedServer&) = delete;
  ~ScriptedServer();

  const std::string& endpoint() const { return endpoint_; }
  int connections() const { return connections_; }

  // How many requests had this text in their line or headers.
  size_t count(std::string_view text);

 private:
  void accept_all();
  void converse(Fd connection);

  Script script_;
  Fd listener_;
  std::string endpoint_;
  std::atomic<int> connections_ = 0;
  std::mutex mutex_;
  std::vector<std::string> heads_;
  std::jthread acceptor_;
};

// Each of `headers` ends with "\r\n".
std::string http_answer(int status, std::string_view body = "", std::string_view headers = "");

}  // namespace dsec::store
