// A request or a result, out of an entry.
#pragma once

#include "agent/protocol/wire.h"

namespace dsec::trajectory {

// The record's hash has been checked, so it is as it was written.
template <class Message>
Message decoded(std::string_view bytes) {
  Message message;
  wire::decode_fields(bytes, message);
  return message;
}

}  // namespace dsec::trajectory
