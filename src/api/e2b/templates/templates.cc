#include "api/e2b/templates/templates.h"

#include <algorithm>

#include "api/e2b/templates/remote.h"
#include "api/e2b/templates/routes.h"
#include "api/inner_call.h"

namespace dsec::api::e2b {
namespace templates {
namespace {

// An image that is not there yet is left to the create, which may import it.
Task<Result<Template>> template_for_create(const Call& call, std::string image) {
  auto found = co_await find_template(call, image);
  if (found || found.error().code != Code::image_not_found) {
    co_return found;
  }
  Template plain;
  if (image == kBaseImageName) {
    plain.image.user = kUsualUser;
    plain.image.workdir = kUsualHome;
  }
  co_return plain;
}

// The sandbox's time starts once it is ready.
Task<Result<json::object>> create_and_start(const Call& call, const Settings& settings,
                                            json::object fields) {
  json::object lifetime;
  lifetime["lifetime_s"] = std::exchange(fields["lifetime_s"], (kReadyPatience + 1min) / 1s);
  lifetime["lifetime_end"] = std::exchange(fields["lifetime_end"], "stop");
  const http::Target target{{"sandboxes"}};
  DSEC_CO_TRY(created, co_await call_v1(call, "POST", target, fields));
  const Remote sandbox(call, text_at(created, "id"));
  const auto started = co_await sandbox.start_up(settings, json::object());
  if (!started) {
    std::ignore = co_await sandbox.remove();
    co_return Failure(started.error());
  }
  co_return co_await sandbox.act("PUT", "lifetime", lifetime);
}

}  // namespace
}  // namespace templates

Task<Result<json::object>> create_from_template(Call& call, const std::string& name,
                                                json::object fields) {
  const std::string image = templates::Reference::parse(name).image_name();
  DSEC_CO_TRY(wanted, co_await templates::template_for_create(call, image));
  fields["image"] = image;
  wanted.settings.add_limits(fields);
  if (!wanted.image.user.empty()) {
    fields.emplace("init_user", wanted.image.user);
  }
  if (wanted.image.workdir.starts_with('/')) {
    fields.emplace("workdir", wanted.image.workdir);
  }
  if (wanted.settings.has_commands()) {
    co_return co_await templates::create_and_start(call, wanted.settings, std::move(fields));
  }
  const http::Target target{{"sandboxes"}};
  co_return co_await call_v1(call, "POST", target, fields);
}

std::span<const Route> template_routes() {
  static const std::vector<Route> all = [] {
    std::vector<Route> joined;
    for (const auto group :
         {templates::catalog_routes(), templates::build_routes(), templates::snapshot_routes()}) {
      std::ranges::copy(group, std::back_inserter(joined));
    }
    return joined;
  }();
  return all;
}

}  // namespace dsec::api::e2b
