// An exchange that passes everything on to another, and notes what the log and the metrics need.
#pragma once

#include "http/server.h"

namespace dsec::api::monitor {

// The error in one of the API's own answers. What a sandbox's service says is never one.
std::optional<Error> error_in_answer(unsigned status, const http::Fields& headers,
                                     std::string_view body);

class Trace final : public http::Exchange {
 public:
  explicit Trace(http::Exchange& inner) : inner_(inner) {}

  // Null if nobody follows that exchange, as with one in memory.
  static Trace* of(http::Exchange& exchange) { return dynamic_cast<Trace*>(&exchange); }

  // Whoever routes the request fills in what it knows of these.
  std::string_view route;  // The pattern, which must be static.
  std::string project;
  std::string sandbox;
  bool is_counted = false;  // The metrics have dealt with it.

  unsigned status = 0;  // Zero until an answer has begun.
  bool has_failed = false;
  std::optional<Error> error;

  const http::MessageHead& request() const override { return inner_.request(); }
  std::string_view method() const override { return inner_.method(); }
  const std::vector<std::string>& segments() const override { return inner_.segments(); }
  const http::Fields& query() const override { return inner_.query(); }
  std::string_view header(std::string_view name) const override { return inner_.header(name); }
  bool from_loopback() const override { return inner_.from_loopback(); }
  bool client_gone() const override { return inner_.client_gone(); }

  Task<Result<std::string_view>> read_some() override { return inner_.read_some(); }
  Task<Result<std::string>> read_all(size_t limit) override { return inner_.read_all(limit); }
  void stop_reading() override { inner_.stop_reading(); }

  Task<Result<>> respond(const http::Head& head, std::string_view body) override {
    note(head, body);
    return inner_.respond(head, body);
  }
  Task<Result<>> begin(const http::Head& head) override {
    note(head, {});
    return inner_.begin(head);
  }
  Task<Result<>> write(std::string_view bytes) override { return inner_.write(bytes); }
  Task<Result<>> finish() override { return inner_.finish(); }

  Task<Result<Fd>> switch_protocols(std::string_view name, const http::Fields& headers) override {
    status = 101;
    return inner_.switch_protocols(name, headers);
  }
  std::string take_input() override { return inner_.take_input(); }

 private:
  void note(const http::Head& head, std::string_view body);

  http::Exchange& inner_;
};

}  // namespace dsec::api::monitor
