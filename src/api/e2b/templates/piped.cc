#include "api/e2b/templates/piped.h"

#include "api/inner_call.h"
#include "cluster/json_reading.h"
#include "http/parser.h"

namespace dsec::api::e2b::templates {
namespace {

class Piped final : public http::Exchange {
 public:
  using Sink = std::function<Result<>(std::string_view)>;

  Piped(const Call& call, std::string_view method, http::Target target, const PieceSource& source,
        const Sink& sink)
      : outer_(call.exchange), target_(std::move(target)), source_(source), sink_(sink) {
    target_.segments.insert(target_.segments.begin(), "v1");
    head_.method = method;
    head_.target = http::format_target(target_);
    head_.headers = {{"Authorization", cat("Bearer ", call.api_key)}};
    head_.headers.emplace_back(kProjectHeader, auth::shown_project(call.caller.project));
    if (source_) {
      head_.headers.emplace_back("Transfer-Encoding", "chunked");
    }
  }

  const http::MessageHead& request() const override { return head_; }
  std::string_view method() const override { return head_.method; }
  const std::vector<std::string>& segments() const override { return target_.segments; }
  const http::Fields& query() const override { return target_.query; }
  std::string_view header(std::string_view name) const override {
    return http::find_header(head_.headers, name);
  }
  bool from_loopback() const override { return false; }
  bool client_gone() const override { return outer_.client_gone(); }

  Task<Result<std::string_view>> read_some() override {
    if (has_stopped_) {
      co_return fail(Code::request_timeout, "the body is no longer wanted");
    }
    if (!source_) {
      co_return std::string_view();
    }
    co_return co_await source_();
  }
  Task<Result<std::string>> read_all(size_t) override {
    if (source_) {
      co_return fail(Code::internal, "this route takes no streamed body");
    }
    co_return std::string();
  }
  void stop_reading() override { has_stopped_ = true; }

  Task<Result<>> respond(const http::Head& head, std::string_view body) override {
    refusal_.status = head.status;
    co_return take(body);
  }
  Task<Result<>> begin(const http::Head& head) override { return respond(head, {}); }
  Task<Result<>> write(std::string_view bytes) override { co_return take(bytes); }
  Task<Result<>> finish() override { co_return ok(); }
  Task<Result<Fd>> switch_protocols(std::string_view, const http::Fields&) override {
    co_return fail(Code::internal, "there is no connection to switch");
  }
  std::string take_input() override { return {}; }

  // Another node's error comes as an answer.
  Result<> verdict() const { return is_refused() ? Failure(cluster::error_in(refusal_)) : ok(); }

 private:
  bool is_refused() const { return refusal_.status >= 300; }

  Result<> take(std::string_view bytes) {
    if (is_refused()) {
      refusal_.body += bytes;
      return {};
    }
    return sink_ ? sink_(bytes) : ok();
  }

  const http::Exchange& outer_;
  http::Target target_;
  const PieceSource& source_;
  const Sink& sink_;
  http::MessageHead head_;
  http::Reply refusal_;
  bool has_stopped_ = false;
};

}  // namespace

Task<Result<>> stream_v1(const Call& call, std::string_view method, const http::Target& target,
                         const PieceSource& source,
                         const std::function<Result<>(std::string_view)>& sink) {
  Piped exchange(call, method, target, source, sink);
  DSEC_CO_CHECK(co_await dispatch_as(call, exchange));
  co_return exchange.verdict();
}

}  // namespace dsec::api::e2b::templates
