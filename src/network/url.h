// The URL of a mirror or a proxy.
#pragma once

#include "network/rules.h"

namespace dsec::network {

struct Url {
  bool secure = false;
  Target target;
  std::string path;           // Empty, or from its first slash on.
  std::string authorization;  // A header's value, if it had a user.

  // The error never shows the text, which may hold a password.
  static Result<Url> parse(std::string_view text);

  std::string authority() const;  // As in a Host header.
  std::string text() const;       // Without the user.
};

// Reads HOST or HOST:PORT.
std::optional<Target> parse_authority(std::string_view text, uint16_t default_port);

}  // namespace dsec::network
