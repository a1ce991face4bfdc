#include "api/e2b/envd/envelopes.h"

namespace dsec::api::e2b {
namespace {

constexpr size_t kEnvelopeHead = 5;
constexpr char kEndOfStream = 2;

}  // namespace

std::string envelope(std::string_view message, bool is_last) {
  std::string framed(1, is_last ? kEndOfStream : '\0');
  for (const int shift : {24, 16, 8, 0}) {
    framed += static_cast<char>(message.size() >> shift);
  }
  return framed.append(message);
}

Result<std::optional<std::string>> EnvelopeReader::next() {
  if (buffer_.size() < kEnvelopeHead) {
    return std::nullopt;
  }
  if (buffer_[0] != 0) {
    return fail(Code::invalid_request, "a message must be uncompressed, in a Connect envelope");
  }
  const size_t size = big_endian(std::string_view(buffer_).substr(1, kEnvelopeHead - 1));
  if (size > largest_) {
    return fail(Code::too_large, "a message may be ", largest_, " bytes long, and is ", size);
  }
  if (buffer_.size() < kEnvelopeHead + size) {
    return std::nullopt;
  }
  std::string message = buffer_.substr(kEnvelopeHead, size);
  buffer_.erase(0, kEnvelopeHead + size);
  return message;
}

}  // namespace dsec::api::e2b
