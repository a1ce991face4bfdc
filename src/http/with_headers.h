// A request as it came, but for its headers. It keeps its id.
#pragma once

#include "http/forwarding.h"
#include "http/parser.h"
#include "http/request_id.h"

namespace dsec::http {

class WithHeaders final : public Forwarding {
 public:
  WithHeaders(Exchange& inner, Fields headers) : Forwarding(inner), head_(inner.request()) {
    head_.headers = std::move(headers);
  }

  const MessageHead& request() const override { return head_; }
  std::string_view header(std::string_view name) const override {
    return equal_ignoring_case(name, kRequestIdHeader) ? inner().header(name)
                                                       : find_header(head_.headers, name);
  }

 private:
  MessageHead head_;
};

}  // namespace dsec::http
