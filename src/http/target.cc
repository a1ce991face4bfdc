#include "http/target.h"

#include <cctype>

namespace dsec::http {
namespace {

enum class Plus { literal, space };

Result<std::string> decode(std::string_view text, Plus plus) {
  std::string bytes;
  bytes.reserve(text.size());
  for (size_t index = 0; index < text.size(); ++index) {
    const char letter = text[index];
    if (letter != '%') {
      bytes += letter == '+' && plus == Plus::space ? ' ' : letter;
      continue;
    }
    const std::string_view digits = text.substr(index + 1, 2);
    const auto byte = parse_number<uint8_t>(digits, 16);
    if (digits.size() != 2 || !byte) {
      return fail(Code::invalid_request, "bad percent-encoding in ", quote(text),
                  "; write a literal % as %25");
    }
    bytes += static_cast<char>(*byte);
    index += 2;
  }
  return bytes;
}

void append_encoded(std::string& text, std::string_view bytes) {
  for (const char byte : bytes) {
    if (std::isalnum(static_cast<unsigned char>(byte)) != 0 ||
        std::string_view("-._~").find(byte) != std::string_view::npos) {
      text += byte;
    } else {
      text += cat('%', to_hex({&byte, 1}));
    }
  }
}

Result<Fields> parse_query(std::string_view text) {
  Fields query;
  for (const std::string_view pair : split(text, '&')) {
    if (pair.empty()) {
      continue;
    }
    const size_t equals = std::min(pair.find('='), pair.size());
    DSEC_TRY(name, decode(pair.substr(0, equals), Plus::space));
    DSEC_TRY(value, decode(pair.substr(std::min(equals + 1, pair.size())), Plus::space));
    query.emplace_back(std::move(name), std::move(value));
  }
  return query;
}

}  // namespace

Result<Target> parse_target(std::string_view text) {
  // Proxies may send the whole URL.
  if (text.starts_with("http://") || text.starts_with("https://")) {
    text.remove_prefix(text.find("//") + 2);
    text.remove_prefix(std::min(text.find_first_of("/?"), text.size()));
  } else if (!text.starts_with('/')) {
    return fail(Code::invalid_request, "the target ", quote(text), " must start with /");
  }

  Target target;
  const size_t mark = text.find('?');
  if (mark != std::string_view::npos) {
    DSEC_TRY(query, parse_query(text.substr(mark + 1)));
    target.query = std::move(query);
  }
  const std::string_view path = text.substr(0, mark);
  if (path.size() > 1) {
    const auto pieces = split(path.substr(1), '/');
    target.segments.reserve(pieces.size());
    for (const std::string_view piece : pieces) {
      DSEC_TRY(segment, decode(piece, Plus::literal));
      target.segments.push_back(std::move(segment));
    }
  }
  return target;
}

std::string format_target(const Target& target) {
  std::string text = target.segments.empty() ? "/" : "";
  for (const std::string& segment : target.segments) {
    text += '/';
    append_encoded(text, segment);
  }
  char separator = '?';
  for (const auto& [name, value] : target.query) {
    text += std::exchange(separator, '&');
    append_encoded(text, name);
    text += '=';
    append_encoded(text, value);
  }
  return text;
}

}  // namespace dsec::http
