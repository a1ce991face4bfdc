// Bringing images and layers in and out, listing them, and forgetting them.
#include <boost/json/value.hpp>

#include "api/v1/answers.h"
#include "api/v1/job_events.h"
#include "api/v1/routes.h"
#include "base/scope_exit.h"
#include "image/placed_entries.h"
#include "image/reference.h"
#include "os/file.h"

namespace dsec::api::v1 {
namespace {

constexpr uint64_t kLargestUpload = 1024 * kGiB;

Task<Result<>> list_images(Call& call) {
  DSEC_CO_TRY(all, co_await call.node.images().list());
  json::object answer;
  json::array& images = answer["images"].emplace_array();
  for (const ImagePtr& image : all.images) {
    if (auth::is_within(call.caller.project, auth::split_image(image->name).project)) {
      images.push_back(to_json(*image));
    }
  }
  answer["damaged_records"] =
      call.caller.project.empty() ? list_of(all.damaged_records) : json::array();
  co_return co_await call.answer(200, std::move(answer));
}

template <bool kLayer, bool kUpload>
struct ImportFields {
  ImportRequest request{.at = kLayer ? "/" : "", .label = kUpload ? "upload" : ""};

  Form form() {
    Form fields = {
        {"name", &request.name, "What creates will call it.", kImageName, kRequired},
        {"replace", &request.replace, "Let the name change its content."},
    };
    if (kLayer) {
      fields.push_back({"at", &request.at, "Where in a sandbox its files go.", kPath});
    }
    if (kUpload) {
      fields.push_back({"source", &request.label, "What listings show as its source.", kPath});
    } else {
      fields.push_back({"source", &request.source, "A registry reference, or a path on the server.",
                        kPath, kRequired});
    }
    if (!kUpload && !kLayer) {
      fields.push_back(
          {"registry_auth", &request.registry_auth, "A containers-auth.json.", {0, 256 * kKiB}});
      fields.push_back(
          {"tls_verify", &request.tls_verify, "False allows plain HTTP and unknown certificates."});
    }
    return fields;
  }
};

using ImageBody = ImportFields<false, false>;
using LayerBody = ImportFields<true, false>;
using ImageUpload = ImportFields<false, true>;
using LayerUpload = ImportFields<true, true>;

json::object imported(const ImagePtr& image) {
  json::object line;
  line["image"] = to_json(*image);
  return line;
}

Result<> put_in_project(const Call& call, ImportRequest& request) {
  DSEC_CHECK(image::check_name(request.name));
  DSEC_TRY(name, auth::scope_image(call.caller.project, request.name));
  request.name = name;
  return {};
}

template <class Body>
Task<Result<>> import_source(Call& call) {
  Body body;
  const Form form = body.form();
  DSEC_CO_CHECK(co_await call.read_body(form));
  if (is_local_source(body.request.source) &&
      !(call.exchange.from_loopback() && call.caller.is_operator())) {
    co_return fail(Code::forbidden,
                   "only an admin of project \"root\" on the server's machine may import from its ",
                   "files; upload an archive, or push the image to a registry");
  }
  DSEC_CO_CHECK(put_in_project(call, body.request));
  co_return co_await follow(call, call.node.images().start_import(body.request), imported);
}

Task<Result<>> import_upload(Call& call, ImportRequest& request) {
  DSEC_CO_CHECK(put_in_project(call, request));
  DSEC_CO_CHECK(image::parse_place(request.at.empty() ? "/" : request.at));
  Images& images = call.node.images();
  DSEC_CO_TRY(file, images.make_spool());
  for (uint64_t size = 0;;) {
    DSEC_CO_TRY(piece, co_await call.exchange.read_some());
    if (piece.empty()) {
      break;
    }
    size += piece.size();
    if (size > kLargestUpload) {
      co_return fail(Code::too_large, "an archive may be ", kLargestUpload / kGiB, " GiB long");
    }
    const auto write = [&] { return write_all(file->get(), piece); };
    if (const auto written = co_await images.spoolers().run(write); !written) {
      co_return Failure(images.store().explain(written.error()));
    }
  }
  auto started = images.start_import(request, file);
  co_return co_await follow(call, std::move(started), imported);
}

template <class Query>
Task<Result<>> upload(Call& call) {
  Query query;
  DSEC_CO_CHECK(call.read_query(query.form()));
  co_return co_await import_upload(call, query.request);
}

struct NameQuery {
  std::string name;

  Form form() { return {{"name", &name, "NAME or NAME@DIGEST.", kImageName, kRequired}}; }
};

Task<Result<>> export_image(Call& call) {
  NameQuery query;
  DSEC_CO_CHECK(call.read_query(query.form()));
  Images& images = call.node.images();
  DSEC_CO_TRY(image, co_await images.find(query.name, call.caller.project));
  DSEC_CO_TRY(job, images.start_export(image));
  const ScopeExit stop_if_unwatched([&] { job->stop.request_stop(); });
  while (!co_await job->ended.wait(after(1s))) {
    if (call.exchange.client_gone()) {
      co_return fail(Code::request_timeout, "the client has gone");
    }
  }
  DSEC_CO_TRY(file, Result<std::shared_ptr<Fd>>(*job->result));
  const http::Head head = head_of(200, kTar, false);
  DSEC_CO_CHECK(co_await call.exchange.begin(head));
  std::string buffer(kMiB, '\0');
  const auto read = [&] { return read_up_to(file->get(), buffer.data(), buffer.size()); };
  while (true) {
    DSEC_CO_TRY(count, co_await images.spoolers().run(read));
    if (count == 0) {
      co_return co_await call.exchange.finish();
    }
    DSEC_CO_CHECK(co_await call.exchange.write(std::string_view(buffer.data(), count)));
  }
}

json::object details_of(const Inspection& inspection) {
  const Image& image = *inspection.image;
  json::object details = to_json(image);
  details["env"] = json::array(image.env.begin(), image.env.end());
  details["workdir"] = image.workdir;
  details["user"] = image.user;
  details["earlier_digests"] =
      json::array(inspection.earlier_digests.begin(), inspection.earlier_digests.end());
  json::array& layers = details["layers"].emplace_array();
  for (size_t index = 0; index < image.layers.size(); ++index) {
    layers.push_back(json::object{{"digest", image.layers[index].digest},
                                  {"size_bytes", image.layers[index].size_bytes},
                                  {"prefetch_bytes", inspection.prefetch_bytes[index]},
                                  {"cached_bytes", inspection.cached_bytes[index]}});
  }
  return details;
}

Task<Result<>> inspect(Call& call) {
  NameQuery query;
  DSEC_CO_CHECK(call.read_query(query.form()));
  DSEC_CO_TRY(image, co_await call.node.images().find(query.name, call.caller.project));
  DSEC_CO_TRY(found, co_await call.node.images().inspect(image, call.node.stacks().cache()));
  co_return co_await call.answer(200, details_of(found));
}

Task<Result<>> remove(Call& call) {
  NameQuery query;
  DSEC_CO_CHECK(call.read_query(query.form()));
  DSEC_CO_TRY(name, auth::scope_image(call.caller.project, query.name));
  const auto removed = co_await call.node.images().remove(name);
  if (!removed && removed.error().code == Code::image_not_found && !call.caller.project.empty()) {
    co_return fail(Code::image_not_found, "project ", quote(call.caller.project), " has no image ",
                   quote(query.name),
                   " of its own; one from a project above can be removed only there");
  }
  DSEC_CO_CHECK(removed);
  co_return co_await call.answer_empty();
}

constexpr Route kImageRoutes[] = {
    {"GET", "/v1/images", list_images, "List images and layers", 200, "Images"},
    {"POST", "/v1/images", import_source<ImageBody>, "Import an image", 200, kJsonLines,
     form_of<ImageBody>},
    {"POST", "/v1/layers", import_source<LayerBody>, "Import a layer", 200, kJsonLines,
     form_of<LayerBody>},
    {"PUT", "/v1/images/archive", upload<ImageUpload>, "Upload an image", 200, kJsonLines, nullptr,
     form_of<ImageUpload>, kTar},
    {"PUT", "/v1/layers/archive", upload<LayerUpload>, "Upload a layer", 200, kJsonLines, nullptr,
     form_of<LayerUpload>, kTar},
    {"GET", "/v1/images/archive", export_image, "Export an image as an OCI archive", 200, kTar,
     nullptr, form_of<NameQuery>},
    {"GET", "/v1/images/inspect", inspect, "Describe an image", 200, "ImageDetails", nullptr,
     form_of<NameQuery>},
    {"DELETE", "/v1/images", remove, "Forget an image's name", 204, "", nullptr,
     form_of<NameQuery>},
};

}  // namespace

std::span<const Route> image_routes() { return kImageRoutes; }

}  // namespace dsec::api::v1
