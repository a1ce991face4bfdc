// For libFuzzer: any bytes, cut anywhere, as a service's answer on its way through the port proxy.
#include <cstdlib>

#include "http/answer_head.h"
#include "http/proxy_heads.h"

namespace {

using namespace dsec;
using namespace dsec::http;

const ProxyRoute kRoute{"/v1/sandboxes/s/ports/80/http", "/a/b", 80, "key"};

void require(bool holds) {
  if (!holds) {
    std::abort();
  }
}

void feed(Parser& parser, std::string_view& bytes, size_t most) {
  const auto space = parser.space();
  require(!space.empty());
  const size_t count = bytes.copy(space.data(), std::min(space.size(), most));
  parser.received(count);
  bytes.remove_prefix(count);
}

// The caller must get one head, with our framing and our mark, that leads nowhere else.
void check_head(const MessageHead& given) {
  const auto head = head_for_caller(given, kRoute);
  if (!head) {
    return;
  }
  const auto text = format_answer_head(*head, {given.content_length});
  require(text && text->find("\r\n\r\n") == text->size() - 4);
  size_t marks = 0;
  for (const auto& [name, value] : head->headers) {
    marks += equal_ignoring_case(name, kSourceHeader) ? 1 : 0;
    require(!equal_ignoring_case(name, "Content-Length") &&
            !equal_ignoring_case(name, "Transfer-Encoding"));
    if (equal_ignoring_case(name, "Location")) {
      const std::string path = value.substr(0, value.find_first_of("?#")) + '/';
      require(path.starts_with(kRoute.prefix + '/') && path.find("/../") == std::string::npos);
    }
  }
  require(marks == 1);
}

void pass_answer(std::string_view bytes) {
  const size_t piece = bytes.size() % 61 + 1;
  Parser parser(Parser::Kind::responses);
  for (Result<bool> complete = false; !*complete;) {
    feed(parser, bytes, piece);
    complete = parser.parse_head();
    if (!complete || (!*complete && bytes.empty())) {
      return;
    }
  }
  check_head(parser.head());
  uint64_t size = 0;
  while (!parser.done()) {
    const auto part = parser.parse_body();
    if (!part) {
      return;
    }
    size += part->size();
    if (part->empty() && !parser.done() && bytes.empty()) {
      std::ignore = parser.end_of_input();
      break;
    }
    if (part->empty()) {
      feed(parser, bytes, piece);
    }
  }
  require(size <= parser.head().content_length.value_or(size));
}

}  // namespace

// The fuzzer would be slow to find these beginnings by itself.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  pass_answer(bytes);
  pass_answer(cat("HTTP/1.1 200 OK\r\n", bytes));
  pass_answer(cat("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n", bytes));
  pass_answer(cat("HTTP/1.1 302 Found\r\nLocation: ", bytes, "\r\n\r\n"));
  pass_answer(cat("HTTP/1.1 200 OK\r\nSet-Cookie: ", bytes, "\r\n\r\n"));
  return 0;
}
