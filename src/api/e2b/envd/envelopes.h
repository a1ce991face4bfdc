// The framing of the Connect protocol's streams: a flag byte, a 32-bit length and a message.
#pragma once

#include <optional>
#include <string>

#include "base/result.h"

namespace dsec::api::e2b {

// An answer of this type has status 200, and any error in its last message.
constexpr std::string_view kStreamType = "application/connect+json";

std::string envelope(std::string_view message, bool is_last = false);

class EnvelopeReader {
 public:
  explicit EnvelopeReader(size_t largest) : largest_(largest) {}

  void feed(std::string_view bytes) { buffer_ += bytes; }
  // Nothing until a whole message has come.
  Result<std::optional<std::string>> next();
  bool is_between_messages() const { return buffer_.empty(); }

 private:
  size_t largest_;
  std::string buffer_;
};

}  // namespace dsec::api::e2b
