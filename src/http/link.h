// One HTTP/1.1 connection to a trusted server, on the event loop.
#pragma once

#include "async/stream.h"
#include "http/address.h"
#include "http/parser.h"

namespace dsec::http {

class Tls;

// A whole request, and a whole answer.
struct Message {
  std::string method;
  std::string target;
  Fields headers;
  std::string body;
};

struct Reply {
  unsigned status = 0;
  Fields headers;
  std::string body;
};

struct Patience {
  Deadline deadline = kNever;
  // Called after each second of silence. An error ends the wait.
  std::function<Result<>()> check;
};

// Its own failures are node_unavailable, with `executed: no` only from open().
class Link {
 public:
  // `tls` is for a secure origin.
  static Task<Result<std::unique_ptr<Link>>> open(const Origin& origin, const Tls* tls,
                                                  Deadline deadline);
  Link(Origin origin, Stream stream) : origin_(std::move(origin)), stream_(std::move(stream)) {}

  Task<Result<Reply>> exchange(const Message& message, const Patience& patience);

  // The parts of an exchange. One task may write while another reads. Without a length, the caller
  // sends a body in chunks, in place of the message's.
  Task<Result<>> begin(const Message& message, std::optional<uint64_t> length,
                       const Patience& patience);
  Task<Result<>> write(std::string_view bytes, const Patience& patience);
  Task<Result<>> read_head(const Patience& patience);
  const MessageHead& head() const { return parser_.head(); }
  // Valid until the next call. Empty at the end.
  Task<Result<std::string_view>> read_some(const Patience& patience);
  Task<Result<std::string>> read_all(const Patience& patience);

  // Ends the connection, and every wait on it.
  void cut();
  // Whether its last answer was read to the end, and the server has not closed it.
  bool is_reusable() const;

  // After the status 101.
  Fd release() { return stream_.release(); }
  std::string take_input() { return parser_.take_input(); }

 private:
  Task<Result<>> receive(const Patience& patience);
  Result<> go_on(const Patience& patience) const;
  Failure broken(std::string_view reason) const;

  Origin origin_;
  Stream stream_;
  Parser parser_{Parser::Kind::responses};
  bool is_cut_ = false;
};

// The headers that describe the message, and not its connection or framing.
Fields end_to_end(const Fields& headers);

}  // namespace dsec::http
