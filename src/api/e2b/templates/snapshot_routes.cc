// A sandbox's snapshots, which are templates that keep its user, folder and limits.
#include <algorithm>

#include "api/e2b/templates/routes.h"
#include "api/e2b/views.h"
#include "api/spread/spread.h"
#include "api/v1/json_values.h"
#include "api/v1/routes.h"
#include "base/crypto.h"

namespace dsec::api::e2b::templates {
namespace {

// With its tag, so that to delete it leaves the name's other tags.
json::object snapshot_view(const Reference& reference) {
  const std::string id = cat(reference.name, ':', reference.shown_tag());
  return {{"snapshotID", id}, {"names", v1::list_of({id})}};
}

// Not the create's variables: they often hold keys, and every project below can read an image.
Result<Template> template_from(const Image& draft, const Shape& shape) {
  DSEC_TRY(made, Template::of(draft));
  made.image.user = shape.user.empty() ? draft.user : shape.user;
  made.image.workdir = shape.workdir.empty() ? draft.workdir : shape.workdir;
  made.settings.build_id = new_build_id(0);
  made.settings.cores = static_cast<int64_t>((shape.cpu_millis + 999) / 1000);
  made.settings.memory_mb = static_cast<int64_t>(shape.memory_limit_mb);
  made.settings.disk_mb = static_cast<int64_t>(shape.disk_limit_mb);
  return made;
}

// On the sandbox's node, which has its record.
Task<Result<>> snapshot_here(Call& call) {
  DSEC_CO_TRY(body, co_await read_object(call));
  std::string name = "snapshot-" + random_hex(10);
  bool keeps_memory = false;
  const Form form = {{"name", &name, "", v1::kImageName}, {"memory", &keeps_memory}};
  DSEC_CO_CHECK(fill_from_object(form, body));
  if (keeps_memory) {
    co_return not_offered("a snapshot of memory");
  }
  const Reference reference = Reference::parse(name);
  DSEC_CO_TRY(sandbox, co_await call.sandbox());
  // /v1 stores a snapshot in its sandbox's project, which may be one below the caller's.
  call.caller.project = auth::project_of(sandbox->record.job);
  const std::vector<std::string> no_more_tags;
  DSEC_CO_TRY(names, co_await names_to_publish(call, reference, no_more_tags));
  DSEC_CO_TRY(draft, co_await take_draft(call, sandbox->record.id));
  const auto made = template_from(*draft, sandbox->record.description.shape);
  Result<> stored = made.map([](const Template&) {});
  if (made) {
    stored = co_await publish(call, *made, names);
  }
  co_await remove_draft(call, draft);
  DSEC_CO_CHECK(stored);
  co_return co_await call.answer(201, snapshot_view(reference));
}

// It names no real path, and sends the request to its sandbox's node.
constexpr Route kToSnapshot{"POST", "/v1/sandboxes/{id}/snapshots", snapshot_here};

Task<Result<>> take_snapshot(Call& call) {
  DSEC_CO_CHECK(check_runner(call));
  DSEC_CO_CHECK(co_await live_sandbox(call));
  co_return co_await spread(call, kToSnapshot);
}

Task<Result<>> list_snapshots(Call& call) {
  PageQuery query;
  std::string sandbox_id;
  std::string name;
  Form form = query.form();
  form.push_back({"sandboxID", &sandbox_id});
  form.push_back({"name", &name, "", v1::kImageName});
  DSEC_CO_CHECK(call.read_query(form));
  const Reference wanted = Reference::parse(name);
  DSEC_CO_TRY(images, co_await visible_images(call));
  std::erase_if(images, [&](const ImagePtr& image) {
    return !is_snapshot(*image) ||
           (!sandbox_id.empty() && image->source != "snapshot:" + sandbox_id) ||
           (!name.empty() && !wanted.covers(reference_of(*image)));
  });
  const std::function<json::object(const Image&)> view = [](const Image& image) {
    return snapshot_view(reference_of(image));
  };
  co_return co_await answer_page(call, query, images, view);
}

constexpr Route kSnapshotRoutes[] = {
    {"POST", "/sandboxes/{id}/snapshots", take_snapshot},
    {"GET", "/snapshots", list_snapshots},
};

}  // namespace

std::span<const Route> snapshot_routes() { return kSnapshotRoutes; }

}  // namespace dsec::api::e2b::templates
