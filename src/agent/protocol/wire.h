// How messages become bytes, and how untrusted bytes become messages.
//
// A frame is a 32-bit little-endian payload length, a version byte, a type byte and the payload.
// A payload is its message's fields in order: numbers as varints, text, lists and inner messages
// behind a varint length. Missing trailing fields keep their defaults and extra ones are skipped,
// so adding a field at the end needs no new version.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <vector>

#include "base/result.h"

// Lists a message's fields, in wire order.
#define DSEC_WIRE(...)                            \
  auto fields() { return std::tie(__VA_ARGS__); } \
  auto fields() const { return std::tie(__VA_ARGS__); }

namespace dsec::wire {

constexpr uint8_t kVersion = 1;
constexpr size_t kHeaderSize = 6;
constexpr size_t kLongestList = 100'000;

struct Frame {
  uint8_t type = 0;
  std::string payload;
};

struct Header {
  uint8_t type;
  size_t payload_size;
};

std::string frame_header(uint8_t type, size_t payload_size);
Result<Header> parse_header(std::string_view bytes, size_t largest_payload);

// Cuts a byte stream into frames. It holds only bytes that have really arrived.
class FrameDecoder {
 public:
  explicit FrameDecoder(size_t largest_payload) : largest_payload_(largest_payload) {}

  void feed(std::string_view bytes) { buffer_ += bytes; }

  // Nothing until a whole frame has arrived. After an error the stream is useless.
  Result<std::optional<Frame>> next();

 private:
  size_t largest_payload_;
  std::string buffer_;
};

void put_varint(std::string& out, uint64_t number);
std::optional<uint64_t> take_varint(std::string_view& in);
std::optional<std::string_view> take_sized(std::string_view& in);

template <class Message>
std::string encode_fields(const Message& message);
template <class Message>
bool decode_fields(std::string_view in, Message& message);

template <class T>
void put(std::string& out, const T& value) {
  if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
    put_varint(out, static_cast<uint64_t>(value));
  } else if constexpr (std::is_same_v<T, std::string>) {
    put_varint(out, value.size());
    out += value;
  } else if constexpr (requires { value.fields(); }) {
    put(out, encode_fields(value));
  } else {
    put_varint(out, value.size());
    for (const auto& element : value) {
      put(out, element);
    }
  }
}

// An enum is checked against its underlying type only; its users must expect unknown values.
template <class T>
bool take(std::string_view& in, T& value) {
  if constexpr (std::is_enum_v<T>) {
    std::underlying_type_t<T> number{};
    const bool taken = take(in, number);
    value = static_cast<T>(number);
    return taken;
  } else if constexpr (std::is_integral_v<T>) {
    static_assert(std::is_unsigned_v<T>);
    const auto number = take_varint(in);
    value = static_cast<T>(number.value_or(0));
    return number && *number <= std::numeric_limits<T>::max();
  } else if constexpr (std::is_same_v<T, std::string>) {
    const auto bytes = take_sized(in);
    value = bytes.value_or("");
    return bytes.has_value();
  } else if constexpr (requires { value.fields(); }) {
    const auto bytes = take_sized(in);
    return bytes && decode_fields(*bytes, value);
  } else {
    const auto count = take_varint(in);
    if (!count || *count > in.size() || *count > kLongestList) {
      return false;
    }
    value.resize(*count);
    for (auto& element : value) {
      if (!take(in, element)) {
        return false;
      }
    }
    return true;
  }
}

template <class Message>
std::string encode_fields(const Message& message) {
  std::string out;
  std::apply([&](const auto&... field) { (put(out, field), ...); }, message.fields());
  return out;
}

template <class Message>
bool decode_fields(std::string_view in, Message& message) {
  return std::apply([&](auto&... field) { return ((in.empty() || take(in, field)) && ...); },
                    message.fields());
}

// A whole frame.
template <class Message>
std::string encode(const Message& message) {
  std::string payload = encode_fields(message);
  return payload.insert(0, frame_header(static_cast<uint8_t>(Message::kType), payload.size()));
}

template <class Message>
bool holds(const Frame& frame) {
  return frame.type == static_cast<uint8_t>(Message::kType);
}

template <class Message>
Result<Message> decode(const Frame& frame) {
  Message message;
  if (!holds<Message>(frame) || !decode_fields(frame.payload, message)) {
    return fail(Code::internal, "unexpected or malformed message of type ", frame.type);
  }
  return message;
}

}  // namespace dsec::wire
