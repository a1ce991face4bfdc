// An exchange that notes what the log and the metrics need.
#pragma once

#include "http/forwarding.h"

namespace dsec::api::monitor {

// The error in one of the API's own answers. What a sandbox's service says is never one.
std::optional<Error> error_in_answer(unsigned status, const http::Fields& headers,
                                     std::string_view body);

class Trace final : public http::Forwarding {
 public:
  using Forwarding::Forwarding;

  // Null if nobody follows that exchange, as with one in memory.
  static Trace* of(http::Exchange& exchange);

  // Whoever routes the request fills in what it knows of these.
  std::string_view route;  // The pattern, which must be static.
  std::string project;
  std::string sandbox;
  bool is_counted = false;  // The metrics have dealt with it.

  unsigned status = 0;  // Zero until an answer has begun.
  bool has_failed = false;
  std::optional<Error> error;

  Task<Result<>> respond(const http::Head& head, std::string_view body) override {
    note(head, body);
    return inner().respond(head, body);
  }
  Task<Result<>> begin(const http::Head& head) override {
    note(head, {});
    return inner().begin(head);
  }
  Task<Result<Fd>> switch_protocols(std::string_view name, const http::Fields& headers) override {
    status = 101;
    return inner().switch_protocols(name, headers);
  }

 private:
  void note(const http::Head& head, std::string_view body);
};

}  // namespace dsec::api::monitor
