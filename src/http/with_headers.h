// A request as it came, but for its headers.
#pragma once

#include "http/parser.h"
#include "http/server.h"

namespace dsec::http {

class WithHeaders final : public Exchange {
 public:
  WithHeaders(Exchange& inner, Fields headers) : inner_(inner), head_(inner.request()) {
    head_.headers = std::move(headers);
  }

  const MessageHead& request() const override { return head_; }
  std::string_view header(std::string_view name) const override {
    return find_header(head_.headers, name);
  }

  std::string_view method() const override { return inner_.method(); }
  const std::vector<std::string>& segments() const override { return inner_.segments(); }
  const Fields& query() const override { return inner_.query(); }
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
  MessageHead head_;
};

}  // namespace dsec::http
