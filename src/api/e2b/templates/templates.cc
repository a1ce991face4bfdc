#include "api/e2b/templates/templates.h"

#include "api/inner_call.h"

namespace dsec::api::e2b {

Task<Result<json::object>> create_from_template(Call& call, const std::string& name,
                                                json::object fields) {
  fields["image"] = name;
  if (name == "base") {
    fields["init_user"] = "user";
    fields["workdir"] = "/home/user";
  }
  const http::Target target{{"sandboxes"}};
  co_return co_await call_v1(call, "POST", target, fields);
}

bool is_template_upload(const http::Exchange&) { return false; }

Task<Result<>> receive_template_upload(Call&) { co_return not_offered("builds"); }

std::span<const Route> template_routes() { return {}; }

}  // namespace dsec::api::e2b
