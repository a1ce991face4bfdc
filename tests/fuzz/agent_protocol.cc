// For libFuzzer: any bytes, cut anywhere, through the frame decoder and every message's decoder.
#include <cstdlib>

#include "agent/protocol/messages.h"

namespace {

using namespace dsec;
using namespace dsec::protocol;

// Whatever decodes must encode to something that decodes to the same again.
template <class Message>
void check(const wire::Frame& frame) {
  const auto message = decode_answer<Message>(frame);
  if (!message) {
    return;
  }
  const std::string first = wire::encode_fields(*message);
  Message again;
  if (!wire::decode_fields(first, again) || wire::encode_fields(again) != first) {
    std::abort();
  }
}

template <class... Messages>
void check_all(const wire::Frame& frame) {
  (check<Messages>(frame), ...);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  constexpr size_t kLargestPayload = 2048;
  std::string_view bytes(reinterpret_cast<const char*>(data), size);
  const size_t piece = size % 61 + 1;
  wire::FrameDecoder decoder(kLargestPayload);
  while (!bytes.empty()) {
    decoder.feed(bytes.substr(0, piece));
    bytes.remove_prefix(std::min(piece, bytes.size()));
    while (true) {
      const auto frame = decoder.next();
      if (!frame) {
        return 0;
      }
      if (!*frame) {
        break;
      }
      if ((*frame)->payload.size() > kLargestPayload) {
        std::abort();
      }
      check_all<Done, Failed, Run, Began, Finished, Forget, Start, List, Processes, Watch, Output,
                Input, Signal, Resize, Kill, Transfer, LimitWrites>(**frame);
    }
  }
  return 0;
}
