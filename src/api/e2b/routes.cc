#include "api/e2b/routes.h"

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

namespace dsec::api::e2b {
namespace {

bool asks_for_nothing(const json::value& value) {
  return value.is_null() || value == json::value(false) || value == json::value("") ||
         value == json::array() || value == json::object();
}

}  // namespace

Task<Result<json::object>> read_object(Call& call) {
  DSEC_CO_TRY(text, co_await call.exchange.read_all(kMiB));
  json::error_code error;
  json::value body = trim(text).empty() ? json::object() : json::parse(text, error);
  if (!body.is_object()) {
    co_return fail(Code::invalid_request, "the body must be a JSON object");
  }
  co_return std::move(body.get_object());
}

Failure not_offered(std::string_view what) {
  return fail(Code::unsupported, "dsec does not offer ", what, "; see docs/e2b.md");
}

Result<> refuse_fields(json::object& body, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (const json::value* value = body.if_contains(name);
        value != nullptr && !asks_for_nothing(*value)) {
      return not_offered(quote(name));
    }
    body.erase(name);
  }
  return {};
}

Result<> fill_from_object(const Form& form, const json::object& body) {
  return fill_from_json(form, json::serialize(body));
}

Task<Result<>> answer_with(Call& call, unsigned status, const json::value& body,
                           const http::Fields& headers) {
  const http::Head head{status, std::string(kJson), headers};
  const std::string text = json::serialize(body);
  co_return co_await call.exchange.respond(head, text);
}

}  // namespace dsec::api::e2b
