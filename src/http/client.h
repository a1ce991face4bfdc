// A blocking HTTP/1.1 client that keeps its connection, with streamed bodies both ways.
#pragma once

#include <functional>

#include "http/address.h"
#include "http/parser.h"
#include "http/target.h"
#include "os/fd.h"

namespace dsec::http {

using BodySink = std::function<Result<>(std::string_view)>;

struct Request {
  std::string method = "GET";
  Target target;
  Fields headers;
  std::string body;
  // In place of `body`: gives the pieces to the sink, and stops at its first error. The server
  // does not see the end of a body whose writer fails.
  std::function<Result<>(const BodySink&)> write_body;
  // How long the server may be silent, or take nothing.
  Duration patience = 60s;
};

// A connection that no longer speaks HTTP.
struct Tunnel {
  Fd socket;             // It does not block.
  std::string received;  // What came behind the answer's head.
};

// An error with `executed: no` means that nothing was sent.
class Client {
 public:
  // `url` is http[s]://HOST[:PORT][/PREFIX]. Connects on first use. While `interrupt` is readable,
  // every wait fails with os_error ECANCELED.
  static Result<Client> for_url(std::string_view url, int interrupt = -1);

  // Gives the answer's head. The connection is kept only if the body is then read to its end.
  Result<MessageHead> send(const Request& request);

  // The next piece of the body, valid until the next call. Empty at the end.
  Result<std::string_view> read_some();
  Result<std::string> read_all(size_t limit);

  // After the status 101, which only a request with an Upgrade header is given.
  Result<Tunnel> take_tunnel();

  // Drops the connection, so that the server stops sending an unwanted body.
  void hang_up() { socket_.reset(); }

 private:
  Client() = default;

  bool can_reuse() const;
  Result<> connect();
  Result<> shake_hands();
  Result<> connect_to(const SocketAddress& address);
  Result<short> wait(short events, Duration patience);
  Result<std::string> format_head(const Request& request) const;
  Result<> send_bytes(std::string_view bytes);
  Result<> send_request(std::string head, const Request& request);
  Result<> receive();
  Result<> read_head(bool may_switch);

  std::string authority_;
  HostPort server_;
  std::string prefix_;
  bool secure_ = false;
  int interrupt_ = -1;

  Fd socket_;
  Parser parser_{Parser::Kind::responses};
  Duration patience_{};
  bool answered_early_ = false;
};

}  // namespace dsec::http
