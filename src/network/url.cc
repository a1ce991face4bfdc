#include "network/url.h"

#include <algorithm>

#include "base/crypto.h"

namespace dsec::network {
namespace {

std::string without_escapes(std::string_view text) {
  std::string plain;
  for (size_t at = 0; at < text.size(); ++at) {
    const bool is_escape = text[at] == '%' && at + 2 < text.size();
    const auto byte = is_escape ? parse_number<uint8_t>(text.substr(at + 1, 2), 16) : std::nullopt;
    plain += byte ? static_cast<char>(*byte) : text[at];
    at += byte ? 2 : 0;
  }
  return plain;
}

}  // namespace

std::optional<Target> parse_authority(std::string_view text, uint16_t default_port) {
  const size_t colon = text.rfind(':');
  if (colon == std::string_view::npos || text.ends_with(']')) {
    return Target::of(text, default_port);
  }
  const uint16_t port = parse_number<uint16_t>(text.substr(colon + 1)).value_or(0);
  return port == 0 ? std::nullopt : Target::of(text.substr(0, colon), port);
}

Result<Url> Url::parse(std::string_view text) {
  Url url{.secure = text.starts_with("https://")};
  const auto is_odd = [](unsigned char letter) { return letter <= ' ' || letter >= 0x7f; };
  if ((!url.secure && !text.starts_with("http://")) || std::ranges::any_of(text, is_odd)) {
    return fail(Code::invalid_request, "it must be an http:// or https:// URL, without spaces");
  }
  text.remove_prefix(text.find("://") + 3);
  std::string_view authority = text.substr(0, text.find('/'));
  url.path = text.substr(authority.size());
  if (const size_t at = authority.rfind('@'); at != std::string_view::npos) {
    const std::string_view user = authority.substr(0, at);
    const char* no_password = user.find(':') == std::string_view::npos ? ":" : "";
    url.authorization = "Basic " + to_base64(without_escapes(user) + no_password);
    authority.remove_prefix(at + 1);
  }
  const auto target = parse_authority(authority, url.secure ? 443 : 80);
  if (!target) {
    return fail(Code::invalid_request, "its host or port is not valid");
  }
  url.target = *target;
  return url;
}

std::string Url::authority() const {
  return target.port == (secure ? 443 : 80) ? target.host() : target.text();
}

std::string Url::text() const { return cat(secure ? "https://" : "http://", authority(), path); }

}  // namespace dsec::network
