#include "http/in_memory.h"

#include "http/target.h"

namespace dsec::http {
namespace {

class InMemory final : public Exchange {
 public:
  InMemory(const Message& message, Target target, const std::function<bool()>& caller_gone)
      : head_{.method = message.method,
              .target = message.target,
              .content_length = message.body.size(),
              .headers = message.headers},
        target_(std::move(target)),
        body_(message.body),
        caller_gone_(caller_gone) {}

  const MessageHead& request() const override { return head_; }
  std::string_view method() const override { return head_.method; }
  const std::vector<std::string>& segments() const override { return target_.segments; }
  const Fields& query() const override { return target_.query; }
  std::string_view header(std::string_view name) const override {
    return find_header(head_.headers, name);
  }
  bool from_loopback() const override { return false; }
  bool client_gone() const override { return caller_gone_(); }

  Task<Result<std::string_view>> read_some() override { co_return std::exchange(body_, {}); }
  Task<Result<std::string>> read_all(size_t) override {
    co_return std::string(std::exchange(body_, {}));
  }
  void stop_reading() override {}

  Task<Result<>> respond(const Head& head, std::string_view body) override {
    reply = {head.status, head.headers, std::string(body)};
    if (!head.content_type.empty()) {
      reply.headers.emplace_back("Content-Type", head.content_type);
    }
    co_return ok();
  }
  Task<Result<>> begin(const Head& head) override { return respond(head, {}); }
  Task<Result<>> write(std::string_view bytes) override {
    reply.body += bytes;
    co_return ok();
  }
  Task<Result<>> finish() override { co_return ok(); }
  Task<Result<Fd>> switch_protocols(std::string_view, const Fields&) override {
    co_return fail(Code::internal, "there is no connection to switch");
  }
  std::string take_input() override { return {}; }

  Reply reply;

 private:
  MessageHead head_;
  Target target_;
  std::string_view body_;
  const std::function<bool()>& caller_gone_;
};

}  // namespace

Task<Reply> answer_in_memory(const Handlers& handlers, const Message& message,
                             const std::function<bool()>& caller_gone) {
  InMemory exchange(message, parse_target(message.target).value_or(Target()), caller_gone);
  if (const auto handled = co_await handlers.handle(exchange); !handled) {
    const auto rendered = handlers.render_error(handled.error());
    co_await exchange.respond(rendered.first, rendered.second);
  }
  co_return std::move(exchange.reply);
}

}  // namespace dsec::http
