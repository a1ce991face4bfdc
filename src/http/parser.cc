// Beast 1.81 wrongly asserts that an empty chunked body never arrives a byte at a time.
#define BOOST_DISABLE_ASSERTS

#include "http/parser.h"

#include <boost/beast/http/basic_parser.hpp>
#include <limits>

namespace dsec::http {

namespace beast = boost::beast;
using beast::error_code;
using beast::string_view;

// The part of Beast's parser that is the same for requests and responses.
class Parser::Machine {
 public:
  virtual ~Machine() = default;
  virtual void restart() = 0;
  virtual size_t put(std::string_view bytes, MessageHead& head, std::string_view& piece,
                     error_code& error) = 0;
  virtual void put_end(error_code& error) = 0;
  virtual bool head_done() const = 0;
  virtual bool done() const = 0;
  virtual std::optional<uint64_t> body_left() const = 0;
};

namespace {

constexpr size_t kIdleBuffer = 2 * kKiB;
constexpr size_t kLargestBuffer = 256 * kKiB;
constexpr size_t kMaxHeaders = 128;
static_assert(kMaxHeadBytes < kLargestBuffer, "there must always be space for more input");

// Unlike Beast's own message parser, this leaves the body where it is, uncopied.
template <bool IsRequest>
class Callbacks final : public beast::http::basic_parser<IsRequest> {
 public:
  Callbacks() {
    // Ours count the whole head, and bodies are bounded by who reads them.
    this->header_limit(std::numeric_limits<uint32_t>::max());
    this->body_limit(std::numeric_limits<uint64_t>::max());
  }

  MessageHead* head = nullptr;
  std::string_view* piece = nullptr;

 private:
  void on_request_impl(beast::http::verb, string_view method, string_view target, int version,
                       error_code&) override {
    head->method.assign(method.data(), method.size());
    head->target.assign(target.data(), target.size());
    head->http_1_0 = version < 11;
  }

  void on_response_impl(int status, string_view, int version, error_code&) override {
    head->status = static_cast<unsigned>(status);
    head->http_1_0 = version < 11;
  }

  void on_field_impl(beast::http::field, string_view name, string_view value,
                     error_code&) override {
    // Trailers arrive here too, and must not pass for headers.
    if (!this->is_header_done() && head->headers.size() <= kMaxHeaders) {
      head->headers.emplace_back(std::string(name), std::string(value));
    }
  }

  void on_header_impl(error_code&) override {
    head->keep_alive = this->keep_alive();
    if (const auto length = this->content_length()) {
      head->content_length = *length;
    }
  }

  size_t on_body_impl(string_view body, error_code&) override {
    *piece = {body.data(), body.size()};
    return body.size();
  }

  size_t on_chunk_body_impl(uint64_t, string_view body, error_code& error) override {
    return on_body_impl(body, error);
  }

  void on_body_init_impl(const boost::optional<uint64_t>&, error_code&) override {}
  void on_chunk_header_impl(uint64_t, string_view, error_code&) override {}
  void on_finish_impl(error_code&) override {}
};

template <bool IsRequest>
class MachineFor final : public Parser::Machine {
 public:
  void restart() override { parser_.emplace(); }

  size_t put(std::string_view bytes, MessageHead& head, std::string_view& piece,
             error_code& error) override {
    parser_->head = &head;
    parser_->piece = &piece;
    return parser_->put(boost::asio::const_buffer(bytes.data(), bytes.size()), error);
  }

  void put_end(error_code& error) override { parser_->put_eof(error); }
  bool head_done() const override { return parser_->is_header_done(); }
  bool done() const override { return parser_->is_done(); }

  std::optional<uint64_t> body_left() const override {
    const auto left = parser_->content_length_remaining();
    return left ? std::optional(*left) : std::nullopt;
  }

 private:
  std::optional<Callbacks<IsRequest>> parser_{std::in_place};
};

// Beast takes a body in an unknown coding for no body, and its bytes for the next request.
Result<> check_codings(const MessageHead& head) {
  for (const auto& [name, value] : head.headers) {
    if (equal_ignoring_case(name, "Transfer-Encoding") &&
        (head.http_1_0 || !equal_ignoring_case(value, "chunked"))) {
      return fail(Code::invalid_request, "Transfer-Encoding ", quote(value),
                  " is not supported; send Content-Length, or chunked with HTTP/1.1");
    }
  }
  return {};
}

}  // namespace

Parser::Parser(Kind kind) {
  if (kind == Kind::requests) {
    machine_ = std::make_unique<MachineFor<true>>();
  } else {
    machine_ = std::make_unique<MachineFor<false>>();
  }
  resize(kIdleBuffer);
}

Parser::Parser(Parser&&) noexcept = default;
Parser& Parser::operator=(Parser&&) noexcept = default;
Parser::~Parser() = default;

void Parser::resize(size_t capacity) {
  auto buffer = std::make_unique_for_overwrite<char[]>(capacity);
  std::copy(buffer_.get() + begin_, buffer_.get() + end_, buffer.get());
  buffer_ = std::move(buffer);
  capacity_ = capacity;
  end_ -= std::exchange(begin_, 0);
}

std::span<char> Parser::space() {
  if (end_ == capacity_ && capacity_ < kLargestBuffer) {
    resize(std::min(capacity_ * 8, kLargestBuffer));
  } else if (begin_ > 0) {
    std::memmove(buffer_.get(), buffer_.get() + begin_, end_ - begin_);
    end_ -= std::exchange(begin_, 0);
  }
  return {buffer_.get() + end_, capacity_ - end_};
}

void Parser::received(size_t count) { end_ += count; }

// Whether it got anywhere.
Result<bool> Parser::step() {
  if (!has_input()) {
    return false;
  }
  error_code error;
  const size_t used = machine_->put({buffer_.get() + begin_, end_ - begin_}, head_, piece_, error);
  begin_ += used;
  if (error && error != beast::http::error::need_more) {
    return fail(Code::invalid_request, "malformed HTTP: ", error.message());
  }
  return !error;
}

Result<bool> Parser::parse_head() {
  if (machine_->head_done()) {
    return true;
  }
  // Some clients send a line break after a body.
  while (head_bytes_ == 0 && has_input() && (buffer_[begin_] == '\r' || buffer_[begin_] == '\n')) {
    ++begin_;
  }
  const size_t start = begin_;
  DSEC_CHECK(step());
  head_bytes_ += begin_ - start;
  const bool complete = machine_->head_done();
  if (head_bytes_ + (complete ? 0 : end_ - begin_) > kMaxHeadBytes ||
      head_.headers.size() > kMaxHeaders) {
    return fail(Code::too_large, "an HTTP head may have ", kMaxHeadBytes, " bytes and ",
                kMaxHeaders, " headers at most");
  }
  if (complete) {
    DSEC_CHECK(check_codings(head_));
  }
  return complete;
}

Result<std::string_view> Parser::parse_body() {
  piece_ = {};
  while (piece_.empty() && !done()) {
    DSEC_TRY(advanced, step());
    if (!advanced) {
      if (end_ - begin_ > kMaxHeadBytes) {
        return fail(Code::too_large, "a chunk's size line or trailers pass ", kMaxHeadBytes,
                    " bytes");
      }
      break;
    }
  }
  return piece_;
}

std::optional<uint64_t> Parser::body_left() const { return machine_->body_left(); }

Result<> Parser::end_of_input() {
  error_code error = beast::http::error::partial_message;
  if (machine_->head_done()) {
    machine_->put_end(error);
  }
  if (error) {
    return fail(Code::invalid_request, "the connection was closed before the message's end");
  }
  return {};
}

bool Parser::done() const { return machine_->done(); }

std::string Parser::take_input() {
  const size_t begin = std::exchange(begin_, end_);
  return {buffer_.get() + begin, end_ - begin};
}

void Parser::next_message() {
  machine_->restart();
  // The list of headers keeps its room, which the next message will want too.
  head_.headers.clear();
  head_ = MessageHead{.headers = std::move(head_.headers)};
  head_bytes_ = 0;
  if (capacity_ > kIdleBuffer && end_ - begin_ < kIdleBuffer) {
    resize(kIdleBuffer);
  }
}

void frame_chunk(std::string& chunk, std::string_view bytes) {
  char digits[16];
  chunk.reserve(sizeof digits + bytes.size() + 4);
  chunk.assign(digits, std::to_chars(digits, std::end(digits), bytes.size(), 16).ptr);
  chunk.append("\r\n").append(bytes).append("\r\n");
}

}  // namespace dsec::http
