// An exchange that passes everything on to another, for those that change or watch a part of it.
#pragma once

#include "http/server.h"

namespace dsec::http {

class Forwarding : public Exchange {
 public:
  explicit Forwarding(Exchange& inner) : inner_(inner) {}

  Exchange& inner() const { return inner_; }

  const MessageHead& request() const override { return inner_.request(); }
  std::string_view method() const override { return inner_.method(); }
  const std::vector<std::string>& segments() const override { return inner_.segments(); }
  const Fields& query() const override { return inner_.query(); }
  std::string_view header(std::string_view name) const override { return inner_.header(name); }
  bool from_loopback() const override { return inner_.from_loopback(); }
  bool client_gone() const override { return inner_.client_gone(); }

  Task<Result<std::string_view>> read_some() override { return inner_.read_some(); }
  Task<Result<std::string>> read_all(size_t limit) override { return inner_.read_all(limit); }
  void stop_reading() override { inner_.stop_reading(); }

  Task<Result<>> respond(const Head& head, std::string_view body) override {
    return inner_.respond(head, body);
  }
  Task<Result<>> begin(const Head& head) override { return inner_.begin(head); }
  Task<Result<>> write(std::string_view bytes) override { return inner_.write(bytes); }
  Task<Result<>> finish() override { return inner_.finish(); }

  Task<Result<Fd>> switch_protocols(std::string_view name, const Fields& headers) override {
    return inner_.switch_protocols(name, headers);
  }
  std::string take_input() override { return inner_.take_input(); }

 private:
  Exchange& inner_;
};

}  // namespace dsec::http
