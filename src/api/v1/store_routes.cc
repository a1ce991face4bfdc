// Looking after the store and the node's cache of it.
#include <boost/json/value.hpp>

#include "api/v1/job_events.h"
#include "api/v1/routes.h"

namespace dsec::api::v1 {
namespace {

struct ImageCheckBody {
  std::string name;

  Form form() { return {{"name", &name, "NAME or NAME@DIGEST.", kImageName, kRequired}}; }
};

json::object verified(const std::vector<std::string>& problems) {
  json::object line;
  line["problems"] = json::array(problems.begin(), problems.end());
  return line;
}

Task<Result<>> verify(Call& call) {
  ImageCheckBody body;
  const Form form = body.form();
  DSEC_CO_CHECK(co_await call.read_body(form));
  const auto image = co_await call.node.images().find(body.name, call.caller.project);
  if (!image && image.error().os_error != EBADMSG) {  // Damage is what it is asked to report.
    co_return Failure(image.error());
  }
  const std::string_view owner =
      image ? auth::split_image((*image)->name).project : call.caller.project;
  DSEC_CO_TRY(name, auth::scope_image(owner, body.name));
  co_return co_await follow(call, call.node.images().start_verify(name), verified);
}

struct WarmBody {
  std::string name;
  bool all = false;

  Form form() {
    return {
        {"name", &name, "NAME or NAME@DIGEST.", kImageName, kRequired},
        {"all", &all, "Every byte, not only what cold starts have read."},
    };
  }
};

json::object warmed(const cache::Warmed& result) {
  return {{"fetched_bytes", result.fetched_bytes},
          {"cached_bytes", result.cached_bytes},
          {"learned", result.learned}};
}

Task<Result<>> warm(Call& call) {
  WarmBody body;
  const Form form = body.form();
  DSEC_CO_CHECK(co_await call.read_body(form));
  Images& images = call.node.images();
  DSEC_CO_TRY(image, co_await images.find(body.name, call.caller.project));
  auto started = images.start_warm(image, body.all, call.node.stacks().cache());
  co_return co_await follow(call, std::move(started), warmed);
}

struct CollectBody {
  CollectRequest request;

  Form form() {
    return {
        {"dry_run", &request.dry_run, "Only say what would go."},
        {"empty_cache", &request.empty_cache, "Drop all of the cache that no sandbox has."},
        {"forget_node", &request.forget_node, "The id of a node that is gone for good.", {1, 64}},
    };
  }
};

json::object collected(const Freed& freed) {
  json::array holders;
  for (const image::Holder& holder : freed.store.holders) {
    holders.push_back(json::object{{"node", to_utf8(holder.node_id)},
                                   {"name", holder.node_name},
                                   {"layers", holder.layers},
                                   {"this_node", holder.is_this_node}});
  }
  return {{"removed_layers", freed.store.removed_layers},
          {"freed_bytes", freed.store.freed_bytes},
          {"unmounted_layers", freed.unmounted_layers},
          {"cache_freed_bytes", freed.cache_bytes},
          {"holders", std::move(holders)}};
}

Task<Result<>> collect(Call& call) {
  CollectBody body;
  const Form form = body.form();
  DSEC_CO_CHECK(co_await call.read_body(form));
  co_return co_await follow(call, call.node.start_collection(body.request), collected);
}

json::object figures_of(const cache::Status& cache) {
  return {{"size_bytes", cache.size_bytes}, {"used_bytes", cache.used_bytes},
          {"read_bytes", cache.read_bytes}, {"fetched_bytes", cache.fetched_bytes},
          {"fetches", cache.fetches},       {"failed_reads", cache.failed_reads}};
}

Task<Result<>> describe_store(Call& call) {
  ImageStore& store = call.node.images().store();
  json::object answer{{"location", to_utf8(store.location())},
                      {"shared", store.shared()},
                      {"node", store.holds().node_id()},
                      {"mounted_layers", call.node.stacks().mounted_layers()},
                      {"cache", nullptr}};
  if (const auto cache = call.node.stacks().cache()) {
    DSEC_CO_TRY(status, co_await call.node.images().describe_cache(cache));
    answer["cache"] = figures_of(status);
  }
  co_return co_await call.answer(200, std::move(answer));
}

constexpr Route kStoreRoutes[] = {
    {"POST", "/v1/images/verify", verify, "Check every byte of an image", 200, kJsonLines,
     form_of<ImageCheckBody>},
    {"POST", "/v1/images/warm", warm, "Fetch an image ahead of a job", 200, kJsonLines,
     form_of<WarmBody>},
    {"POST", "/v1/gc", collect, "Collect garbage", 200, kJsonLines, form_of<CollectBody>},
    {"GET", "/v1/store", describe_store, "Describe the store and the cache", 200, "Store"},
};

}  // namespace

std::span<const Route> store_routes() { return kStoreRoutes; }

}  // namespace dsec::api::v1
