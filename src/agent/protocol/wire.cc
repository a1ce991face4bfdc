#include "agent/protocol/wire.h"

namespace dsec::wire {

std::string frame_header(uint8_t type, size_t payload_size) {
  std::string header;
  for (int shift = 0; shift < 32; shift += 8) {
    header += static_cast<char>(payload_size >> shift);
  }
  header += static_cast<char>(kVersion);
  header += static_cast<char>(type);
  return header;
}

Result<Header> parse_header(std::string_view bytes, size_t largest_payload) {
  if (bytes.size() < kHeaderSize) {
    return fail(Code::internal, "a frame's header is cut short");
  }
  size_t size = 0;
  for (int index = 3; index >= 0; --index) {
    size = size << 8 | static_cast<uint8_t>(bytes[index]);
  }
  if (const auto version = static_cast<uint8_t>(bytes[4]); version != kVersion) {
    return fail(Code::internal, "the peer speaks protocol version ", version, ", not ", kVersion);
  }
  if (size > largest_payload) {
    return fail(Code::internal, "a frame of ", size, " bytes passes the limit of ",
                largest_payload);
  }
  return Header{static_cast<uint8_t>(bytes[5]), size};
}

Result<std::optional<Frame>> FrameDecoder::next() {
  if (buffer_.size() < kHeaderSize) {
    return std::nullopt;
  }
  DSEC_TRY(header, parse_header(buffer_, largest_payload_));
  const size_t end = kHeaderSize + header.payload_size;
  if (buffer_.size() < end) {
    return std::nullopt;
  }
  // The frame takes the buffer with it, so a large one leaves no large buffer behind.
  Frame frame{header.type, std::move(buffer_)};
  buffer_ = frame.payload.substr(end);
  frame.payload.resize(end);
  frame.payload.erase(0, kHeaderSize);
  return frame;
}

void put_varint(std::string& out, uint64_t number) {
  while (number >= 0x80) {
    out += static_cast<char>(number | 0x80);
    number >>= 7;
  }
  out += static_cast<char>(number);
}

std::optional<uint64_t> take_varint(std::string_view& in) {
  uint64_t number = 0;
  for (int shift = 0; shift < 64 && !in.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(in.front());
    in.remove_prefix(1);
    number |= static_cast<uint64_t>(byte & 0x7f) << shift;
    if (byte < 0x80) {
      return number;
    }
  }
  return std::nullopt;
}

std::optional<std::string_view> take_sized(std::string_view& in) {
  const auto size = take_varint(in);
  if (!size || *size > in.size()) {
    return std::nullopt;
  }
  const std::string_view bytes = in.substr(0, *size);
  in.remove_prefix(*size);
  return bytes;
}

}  // namespace dsec::wire
