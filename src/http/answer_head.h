// The text of an answer's status line and headers.
#pragma once

#include "http/server.h"

namespace dsec::http {

struct Framing {
  std::optional<size_t> length;  // Absent: streamed.
  bool keep_alive = true;
  bool http_1_0 = false;  // The client's version, which has no chunks.
  std::string_view request_id;
};

// It may be empty, as HTTP allows.
std::string_view reason_for(unsigned status);
bool may_have_body(unsigned status);

// An answer that is passed on may have an id, the same or a service's own, and then keeps it.
Result<> append_headers(std::string& text, const Fields& headers, std::string_view request_id);

Result<std::string> format_answer_head(const Head& head, const Framing& framing);

}  // namespace dsec::http
