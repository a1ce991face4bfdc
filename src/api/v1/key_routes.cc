// API keys.
#include <boost/json/value.hpp>

#include "api/v1/answers.h"
#include "api/v1/device_names.h"
#include "api/v1/routes.h"

namespace dsec::api::v1 {
namespace {

json::object key_json(const auth::Key& key) {
  return {
      {"id", key.id},
      {"name", key.name.empty() ? json::value() : text(key.name)},
      {"project", auth::shown_project(key.project)},
      {"role", auth::name_of(key.role)},
      {"created_at", timestamp(static_cast<int64_t>(key.created_at_ms))},
      {"expires_at",
       key.expires_at_ms == 0 ? json::value() : timestamp(static_cast<int64_t>(key.expires_at_ms))},
      {"created_by", key.created_by.empty() ? json::value() : text(key.created_by)}};
}

struct KeyBody {
  std::string name;
  std::string project;
  std::string role = "runner";
  double expires_in_s = 0;

  Form form() {
    return {
        {"name", &name, "For telling it from others.", kName},
        {"project", &project, "The caller's by default.", {1, 400}},
        {.name = "role", .target = &role, .help = "What it may do.", .one_of = auth::kRoleNames},
        {"expires_in_s",
         &expires_in_s,
         "By default it lasts as long as its maker.",
         {0.001, 100 * kTtlRange.most}},
    };
  }
};

Task<Result<>> create_key(Call& call) {
  KeyBody body;
  const Form form = body.form();
  DSEC_CO_CHECK(co_await call.read_body(form));
  DSEC_CO_TRY(project,
              body.project.empty() ? call.caller.project : auth::parse_project(body.project));
  auth::KeyRequest request{body.name, project,
                           value_named<auth::Role>(auth::kRoleNames, body.role)};
  if (body.expires_in_s > 0) {
    request.lifetime = from_seconds(body.expires_in_s);
  }
  DSEC_CO_TRY(made, co_await call.node.directory().create_key(call.caller, request));
  json::object answer = key_json(made.key);
  answer["key"] = made.text;
  co_return co_await call.answer(201, std::move(answer));
}

Task<Result<>> list_keys(Call& call) {
  json::object answer;
  std::ranges::transform(call.node.directory().keys_seen_by(call.caller),
                         std::back_inserter(answer["keys"].emplace_array()), key_json);
  co_return co_await call.answer(200, std::move(answer));
}

Task<Result<>> revoke_key(Call& call) {
  DSEC_CO_CHECK(co_await call.node.directory().revoke_key(call.caller, call.parameters[0]));
  co_return co_await call.answer_empty();
}

constexpr Route kKeyRoutes[] = {
    {"POST", "/v1/keys", create_key, "Make an API key", 201, "Key", form_of<KeyBody>},
    {"GET", "/v1/keys", list_keys, "List API keys", 200, "Keys"},
    {"DELETE", "/v1/keys/{id}", revoke_key, "Revoke an API key, and those that it has made"},
};

}  // namespace

std::span<const Route> key_routes() { return kKeyRoutes; }

}  // namespace dsec::api::v1
