// Turns a connection's bytes into messages. It does no I/O, and hides Beast from other files.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "base/units.h"
#include "http/fields.h"

namespace dsec::http {

// Also bounds a chunk's size line, and the trailers.
constexpr size_t kMaxHeadBytes = 64 * kKiB;

struct MessageHead {
  std::string method;  // Of a request.
  std::string target;
  unsigned status = 0;  // Of a response.
  bool http_1_0 = false;
  bool keep_alive = false;
  std::optional<uint64_t> content_length;
  Fields headers;
};

class Parser {
 public:
  enum class Kind { requests, responses };

  explicit Parser(Kind kind);
  Parser(Parser&&) noexcept;
  Parser& operator=(Parser&&) noexcept;
  ~Parser();

  // Where to put the next bytes; then say how many there were. It ends the life of earlier pieces
  // of the body. The buffer starts small, and grows while reads fill it.
  std::span<char> space();
  void received(size_t count);
  bool has_input() const { return begin_ != end_; }

  // False if the head needs more bytes.
  Result<bool> parse_head();
  const MessageHead& head() const { return head_; }

  // The next piece of the body, in place. Empty if it needs more bytes, or is done.
  Result<std::string_view> parse_body();
  // How much of a body with a Content-Length is yet to be parsed.
  std::optional<uint64_t> body_left() const;
  // The peer has closed. An error unless that is how this body ends.
  Result<> end_of_input();
  bool done() const;

  // After a switch of protocols: the bytes that came behind the head.
  std::string take_input();

  // Moves on to the next message. Its bytes may be here already.
  void next_message();

  class Machine;

 private:
  Result<bool> step();
  void resize(size_t capacity);

  std::unique_ptr<Machine> machine_;
  MessageHead head_;
  size_t head_bytes_ = 0;
  std::string_view piece_;

  std::unique_ptr<char[]> buffer_;
  size_t capacity_ = 0;
  size_t begin_ = 0;
  size_t end_ = 0;
};

// Makes `chunk` the framed form of `bytes`, which are not empty.
void frame_chunk(std::string& chunk, std::string_view bytes);

constexpr std::string_view kLastChunk = "0\r\n\r\n";

}  // namespace dsec::http
