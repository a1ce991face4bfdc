// An HTTP/1.1 server with streamed bodies, on the event loop.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "async/task.h"
#include "http/fields.h"
#include "os/fd.h"

namespace dsec::http {

struct MessageHead;
class Tls;

struct Head {
  unsigned status = 200;
  std::string content_type;
  Fields headers;
  std::optional<uint64_t> length;  // Of a streamed answer, which then needs no chunks.
};

// One request and its answer. An error from a method means that the client is gone, too slow
// (request_timeout) or at fault (invalid_request, too_large).
class Exchange {
 public:
  virtual ~Exchange() = default;

  virtual const MessageHead& request() const = 0;
  virtual std::string_view method() const = 0;
  // The path's segments and the query's pairs, percent-decoded.
  virtual const std::vector<std::string>& segments() const = 0;
  virtual const Fields& query() const = 0;
  // Empty if absent.
  virtual std::string_view header(std::string_view name) const = 0;
  virtual bool from_loopback() const = 0;
  // Whether the client has closed its connection. Does not wait.
  virtual bool client_gone() const = 0;

  // The next piece of the body, valid until the next call. Empty at the end.
  virtual Task<Result<std::string_view>> read_some() = 0;
  virtual Task<Result<std::string>> read_all(size_t limit) = 0;
  // One task may read the body while another answers. This makes its reads fail, from now on.
  virtual void stop_reading() = 0;

  // A whole answer.
  virtual Task<Result<>> respond(const Head& head, std::string_view body) = 0;

  // A chunked answer: begin, write any number of times, finish. If the handler returns without
  // finish(), the connection is cut, so the client cannot take a part for the whole.
  virtual Task<Result<>> begin(const Head& head) = 0;
  virtual Task<Result<>> write(std::string_view bytes) = 0;
  virtual Task<Result<>> finish() = 0;

  // Answers 101, and gives the connection, which ends when the handler returns.
  virtual Task<Result<Fd>> switch_protocols(std::string_view name, const Fields& headers) = 0;
  // After that: the bytes that came behind the request's head.
  virtual std::string take_input() = 0;
};

struct Handlers {
  // If it returns an error before it has begun an answer, the client gets that error.
  std::function<Task<Result<>>(Exchange&)> handle;
  // Renders such an error, or one in the request's framing: the head and the body.
  std::function<std::pair<Head, std::string>(const Error&)> render_error;
};

struct Limits {
  Duration keep_alive = 10min;  // Between requests.
  Duration head = 30s;          // For a request's whole head, from its first byte.
  Duration read = 60s;          // Of silence within a body.
  Duration write = 5min;        // For a client that takes nothing.
  Duration linger = 30s;        // For a client to finish sending a body that nobody wants.

  // Zero: half of RLIMIT_NOFILE when serve() starts. At the bound, a new connection takes the
  // place of the one that has been idle longest, or else stalled longest in mid-request. Younger
  // ones than these ages are spared, and the new connection waits.
  size_t connections = 0;
  Duration evict_idle = 500ms;
  Duration evict_stalled = 5s;
};

class Server {
 public:
  // `address` is HOST:PORT; port 0 picks a free one.
  static Result<std::unique_ptr<Server>> listen(const std::string& address,
                                                const Limits& limits = {});
  // For a non-blocking socket that listens already.
  static std::unique_ptr<Server> adopt(Fd listener, const Limits& limits);
  // Stops listening. Open connections live on.
  virtual ~Server() = default;

  // Where a client on this machine reaches the server: "http://127.0.0.1:7420".
  virtual std::string url() const = 0;

  // Before serve() and url(). It then speaks only HTTPS.
  virtual void secure_with(std::shared_ptr<Tls> tls) = 0;

  // Accepts connections for as long as the loop runs.
  virtual Task<> serve(Handlers handlers) = 0;
};

}  // namespace dsec::http
