// Listing, importing and forgetting images.
#include <boost/json/value.hpp>

#include "api/v1/answers.h"
#include "api/v1/routes.h"
#include "base/scope_exit.h"

namespace dsec::api::v1 {
namespace {

constexpr Range kImageName{1, 512};

Task<Result<>> list(Call& call) {
  json::object answer;
  json::array& images = answer["images"].emplace_array();
  for (const ImagePtr& image : call.node.images().list()) {
    images.push_back(to_json(*image));
  }
  co_return co_await call.answer(200, std::move(answer));
}

struct ImportBody {
  ImportRequest request;

  Form form() {
    return {
        {"source", &request.source, "A registry reference, or a path on the server.", kPath,
         kRequired},
        {"name", &request.name, "What creates will call it.", kImageName, kRequired},
        {"replace", &request.replace, "Let the name change its content."},
        {"registry_auth", &request.registry_auth, "A containers-auth.json.", {0, 256 * kKiB}},
        {"tls_verify", &request.tls_verify, "False allows plain HTTP and unknown certificates."},
    };
  }
};

json::object event_of(const ImportJob& job) {
  if (!job.result) {
    return {{"event", "progress"},
            {"stage", to_utf8(job.progress.stage)},
            {"done_bytes", job.progress.done_bytes},
            {"total_bytes", job.progress.total_bytes}};
  }
  if (!*job.result) {
    return error_event(job.result->error());
  }
  return {{"event", "done"}, {"image", to_json(*job.result->value())}};
}

Task<Result<>> import_image(Call& call) {
  ImportBody body;
  const Form form = body.form();
  DSEC_CO_CHECK(co_await call.read_body(form));
  if (is_local_source(body.request.source) && !call.exchange.from_loopback()) {
    co_return fail(Code::forbidden, "only a client on the server's machine may import from its ",
                   "files; run the import there, or push the image to a registry");
  }
  DSEC_CO_TRY(job, call.node.images().start_import(body.request));
  const ScopeExit stop_if_unwatched([&] { job->stop.request_stop(); });
  DSEC_CO_CHECK(co_await call.begin_lines());
  while (!job->result) {
    job->changed.clear();
    DSEC_CO_CHECK(co_await call.send_line(event_of(*job)));
    co_await job->changed.wait(after(1s));
  }
  co_return co_await call.send_last_line(event_of(*job));
}

struct RemoveQuery {
  std::string name;

  Form form() { return {{"name", &name, "The name to forget.", kImageName, kRequired}}; }
};

Task<Result<>> remove(Call& call) {
  RemoveQuery query;
  DSEC_CO_CHECK(call.read_query(query.form()));
  DSEC_CO_CHECK(co_await call.node.images().remove(query.name));
  co_return co_await call.answer_empty();
}

constexpr Route kRoutes[] = {
    {"GET", "/v1/images", list, "List images", 200, "Images"},
    {"POST", "/v1/images", import_image, "Import an image", 200, kJsonLines, form_of<ImportBody>},
    {"DELETE", "/v1/images", remove, "Forget an image's name", 204, "", nullptr,
     form_of<RemoveQuery>},
};

}  // namespace

std::span<const Route> image_routes() { return kRoutes; }

}  // namespace dsec::api::v1
