#include "network/formats/opening.h"

#include <strings.h>

#include "base/text.h"
#include "network/formats/bytes.h"

namespace dsec::network {
namespace {

using Kind = Opening::Kind;

constexpr uint8_t kHandshakeRecord = 22;
constexpr uint8_t kClientHello = 1;
constexpr uint16_t kServerName = 0;

Opening read_hello(Reader hello) {
  Opening opening{Kind::tls};
  hello.bytes(34);  // The version and the random bytes.
  hello.sized(1);   // The session, the ciphers and the compressions.
  hello.sized(2);
  hello.sized(1);
  Reader extensions(hello.rest().empty() ? "" : hello.sized(2));
  while (!extensions.rest().empty()) {
    const uint16_t type = extensions.u16();
    Reader content(extensions.sized(2));
    if (type == kServerName) {
      Reader names(content.sized(2));
      const bool is_first = opening.host.empty() && names.u8() == 0;
      opening.host = names.sized(2);
      opening.malformed |= !is_first || opening.host.empty() || !names.rest().empty();
    }
  }
  opening.malformed |= hello.cut_short() || extensions.cut_short();
  return opening;
}

// A hello may be split over any number of records.
Opening read_tls(Reader records) {
  std::string handshake;
  while (true) {
    const uint8_t type = records.u8();
    records.u16();
    handshake += records.sized(2);
    if (records.cut_short()) {
      return {};
    }
    if (type != kHandshakeRecord || (!handshake.empty() && handshake[0] != kClientHello)) {
      return {Kind::tls, true};
    }
    Reader message(handshake);
    message.u8();
    if (const std::string_view hello = message.sized(3); !message.cut_short()) {
      return read_hello(Reader(hello));
    }
  }
}

Opening read_http(std::string_view head) {
  Opening opening{Kind::http};
  const auto lines = split(head, '\n');
  const auto words = split(trim(lines[0]), ' ');
  opening.malformed = words.size() != 3;
  for (size_t index = 1; index + 1 < lines.size(); ++index) {
    const std::string_view line = lines[index];
    if (trim(line).empty()) {
      return opening;
    }
    if (line.size() >= 5 && strncasecmp(line.data(), "host:", 5) == 0) {
      const std::string_view host = trim(line.substr(5));
      opening.malformed |= !opening.host.empty();
      opening.host = host.ends_with(']') ? host : host.substr(0, host.rfind(':'));
    }
  }
  return {};
}

Opening read_opening(std::string_view bytes) {
  if (bytes.starts_with("\x16\x03") || bytes == "\x16") {
    return read_tls(Reader(bytes));
  }
  // Only a first line that starts with a word in capitals, a space and a path is worth the wait.
  const size_t method = bytes.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ-");
  if (method == std::string_view::npos) {
    return {bytes.size() > 20 ? Kind::other : Kind::incomplete};
  }
  const std::string_view rest = bytes.substr(method);
  if (method == 0 || rest[0] != ' ') {
    return {Kind::other};
  }
  const size_t line_end = rest.find('\n');
  if (line_end == std::string_view::npos) {
    return {rest.size() == 1 || rest[1] == '/' || rest[1] == 'h' ? Kind::incomplete : Kind::other};
  }
  const std::string_view line = trim(rest.substr(0, line_end));
  const bool is_http = line.ends_with(" HTTP/1.1") || line.ends_with(" HTTP/1.0");
  return is_http ? read_http(bytes) : Opening{Kind::other};
}

}  // namespace

Opening Opening::parse(std::string_view bytes) {
  Opening opening = read_opening(bytes.substr(0, kLongestOpening));
  if (opening.kind == Kind::incomplete && bytes.size() >= kLongestOpening) {
    return {bytes[0] == kHandshakeRecord ? Kind::tls : Kind::http, true};
  }
  return opening;
}

}  // namespace dsec::network
