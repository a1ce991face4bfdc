#include "api/route.h"

#include <boost/json/serialize.hpp>

#include "cluster/cluster.h"
#include "node/durable/durables.h"

namespace dsec::api {

http::Head head_of(unsigned status, std::string_view content_type, bool replayed) {
  http::Head head{status, std::string(content_type)};
  if (replayed) {
    head.headers.emplace_back("Dsec-Replayed", "true");
  }
  return head;
}

Task<Result<SandboxPtr>> Call::sandbox() {
  if (const std::string_view header = exchange.header("Dsec-Epoch"); !header.empty()) {
    epoch = parse_number<uint64_t>(trim(header)).value_or(0);
    if (epoch == 0) {
      co_return fail(Code::invalid_request,
                     "the header Dsec-Epoch must be a number from POST /epoch, not ",
                     quote(header));
    }
  }
  DSEC_CO_TRY(found, co_await node.sandboxes().find(parameters[0]));
  if (!may_see(found->record.job)) {
    co_return Sandboxes::no_such_sandbox(parameters[0]);
  }
  DSEC_CO_CHECK(check_epoch(*found, epoch));
  if (found->secret.empty() && caller.key.role != auth::Role::viewer) {
    found->secret = secret();
  }
  co_return found;
}

Task<Result<bool>> Call::has_successor(const Record& record) const {
  if (cluster == nullptr) {
    co_return false;
  }
  co_return co_await cluster->durables().has_successor(record);
}

Task<Result<>> Call::read_body(const Form& form) {
  DSEC_CO_TRY(body, co_await exchange.read_all(kLargestBody));
  co_return fill_from_json(form, body);
}

Task<Result<>> Call::answer(unsigned status, json::object body) {
  const http::Head head = head_of(status, kJson, false);
  const std::string text = json::serialize(std::exchange(body, json::object()));
  co_return co_await exchange.respond(head, text);
}

Task<Result<>> Call::answer_empty(bool replayed) {
  const http::Head head = head_of(204, "", replayed);
  co_return co_await exchange.respond(head, "");
}

Task<Result<>> Call::begin_lines() {
  const http::Head head = head_of(200, kJsonLines, false);
  co_return co_await exchange.begin(head);
}

Task<Result<>> Call::send_line(json::object line) {
  const std::string text = json::serialize(line) + '\n';
  co_return co_await exchange.write(text);
}

Task<Result<>> Call::send_last_line(json::object line) {
  const json::object& error = object_at(line, "error");
  if (const auto code = code_named(text_at(error, "code")); code && !reported) {
    reported = Error{*code, text_at(error, "message")};
  }
  DSEC_CO_CHECK(co_await send_line(std::move(line)));
  co_return co_await exchange.finish();
}

}  // namespace dsec::api
