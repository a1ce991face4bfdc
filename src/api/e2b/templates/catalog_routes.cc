// Finding, listing, tagging and deleting templates.
#include <algorithm>
#include <cmath>

#include "api/e2b/templates/builder.h"
#include "api/e2b/templates/routes.h"
#include "api/v1/json_values.h"
#include "api/v1/routes.h"
#include "base/crypto.h"
#include "cluster/cluster.h"

namespace dsec::api::e2b::templates {
namespace {

Failure no_such_template(std::string_view name) {
  return fail(Code::not_found, "template ", quote(name), R"( not found; see "dsec image ls")");
}

Task<Result<std::vector<ImagePtr>>> images_of(const Call& call, std::string text) {
  const Reference wanted = Reference::parse(text);
  DSEC_CO_TRY(images, co_await visible_images(call));
  std::erase_if(images,
                [&](const ImagePtr& image) { return !wanted.covers(reference_of(*image)); });
  co_return images;
}

// Settings that cannot be read fail a create, and should not fail a list.
Settings settings_of(const Image& image) {
  const auto seen = Template::of(image);
  return seen ? seen->settings : Template::of({.digest = image.digest})->settings;
}

// Whether it speaks for its template rather than the other: the default tag, or else the newest.
bool outranks(const ImagePtr& image, const ImagePtr& other) {
  const auto rank = [](const ImagePtr& one) {
    return std::pair(reference_of(*one).tag.empty(), one->created_at_ms);
  };
  return rank(image) > rank(other);
}

// It has the fields of a template, of its details, and of its build. No counts are kept.
json::object template_view(const Call& call, const Image& image) {
  const Defaults& usual = call.node.options().defaults;
  const Settings settings = settings_of(image);
  const std::string name = reference_of(image).name;
  const json::value made_at = v1::timestamp(image.created_at_ms);
  const auto usual_cores = static_cast<int64_t>(std::ceil(usual.cpu_cores_limit));
  return {{"templateID", name},
          {"buildID", settings.build_id},
          {"names", v1::list_of({name})},
          {"aliases", v1::list_of({name})},
          {"public", false},
          {"isDefault", image.source == kBaseImageSource},
          {"buildStatus", "ready"},
          {"cpuCount", settings.cores > 0 ? settings.cores : usual_cores},
          {"memoryMB", settings.memory_mb > 0 ? settings.memory_mb : usual.memory_limit_mb},
          {"diskSizeMB", settings.disk_mb > 0 ? settings.disk_mb : usual.disk_limit_mb},
          {"envdVersion", kEnvdVersion},
          {"createdAt", made_at},
          {"updatedAt", made_at},
          {"createdBy", nullptr},
          {"lastSpawnedAt", nullptr},
          {"spawnCount", 0},
          {"buildCount", 0}};
}

Task<Result<>> list_templates(Call& call) {
  PageQuery query;
  if (call.exchange.segments().size() == 1) {  // The first version has no pages.
    query.limit = 100'000;
  }
  DSEC_CO_CHECK(call.read_query(query.form()));
  DSEC_CO_TRY(images, co_await visible_images(call));
  std::erase_if(images, [](const ImagePtr& image) { return is_snapshot(*image); });
  std::map<std::string, ImagePtr> by_name;
  for (const ImagePtr& image : images) {
    ImagePtr& known = by_name[reference_of(*image).name];
    known = known && outranks(known, image) ? known : image;
  }
  std::erase_if(images,
                [&](const ImagePtr& image) { return by_name[reference_of(*image).name] != image; });
  const std::function<json::object(const Image&)> view = [&](const Image& image) {
    return template_view(call, image);
  };
  co_return co_await answer_page(call, query, images, view);
}

Task<Result<>> describe_template(Call& call) {
  DSEC_CO_TRY(images, co_await images_of(call, call.parameters[0]));
  if (images.empty()) {
    co_return no_such_template(call.parameters[0]);
  }
  const ImagePtr image = *std::ranges::min_element(images, outranks);
  json::object view = template_view(call, *image);
  if (reference_of(*image).tag.empty()) {
    json::object build = view;
    build["status"] = "ready";
    view["defaultBuild"] = std::move(build);
  }
  co_return co_await call.answer(200, std::move(view));
}

Task<Result<>> find_alias(Call& call) {
  const Reference reference = Reference::parse(call.parameters[0]);
  // The base image is made on first use, and one lookup is cheaper than the list.
  const auto exact = co_await find_template(call, call.parameters[0]);
  if (!exact && reference.image_name() != kBaseImageName) {
    DSEC_CO_TRY(images, co_await images_of(call, call.parameters[0]));
    if (images.empty()) {
      co_return no_such_template(call.parameters[0]);
    }
  }
  json::object answer{{"templateID", reference.name}, {"public", false}};
  co_return co_await call.answer(200, std::move(answer));
}

Task<Result<>> list_tags(Call& call) {
  DSEC_CO_TRY(images, co_await images_of(call, call.parameters[0]));
  if (images.empty()) {
    co_return no_such_template(call.parameters[0]);
  }
  json::value tags = json::array();
  for (const ImagePtr& image : images) {
    tags.get_array().push_back(json::object{{"tag", reference_of(*image).shown_tag()},
                                            {"buildID", settings_of(*image).build_id},
                                            {"createdAt", v1::timestamp(image->created_at_ms)}});
  }
  co_return co_await answer_with(call, 200, tags);
}

struct TagRequest {
  std::string subject;
  std::vector<std::string> tags;
};

Task<Result<TagRequest>> read_tags(Call& call, std::string_view subject) {
  DSEC_CO_CHECK(check_runner(call));
  DSEC_CO_TRY(body, co_await read_object(call));
  TagRequest request;
  const Form form = {{subject, &request.subject, "", v1::kImageName, kRequired},
                     {"tags", &request.tags, "", {1, 4 * kKiB}, kRequired}};
  DSEC_CO_CHECK(fill_from_object(form, body));
  co_return request;
}

Task<Result<>> assign_tags(Call& call) {
  DSEC_CO_TRY(request, co_await read_tags(call, "target"));
  DSEC_CO_TRY(tagged, co_await find_template(call, request.subject));
  const Reference reference{Reference::parse(request.subject).name};
  DSEC_CO_TRY(names, co_await names_to_publish(call, reference, request.tags));
  DSEC_CO_CHECK(co_await publish(call, tagged, names));
  json::object answer{{"tags", v1::list_of(request.tags)}, {"buildID", tagged.settings.build_id}};
  co_return co_await call.answer(201, std::move(answer));
}

// Those that were imported, or are of a project above, stay.
Task<Result<>> remove_images(Call& call, std::string name, std::vector<ImagePtr> images) {
  if (images.empty()) {
    co_return no_such_template(name);
  }
  std::erase_if(images, [&](const ImagePtr& image) {
    return auth::split_image(image->name).project != call.caller.project ||
           !is_template_or_snapshot(*image);
  });
  if (images.empty()) {
    co_return fail(Code::forbidden, quote(name), " is an imported image, or of a project above; ",
                   R"(remove it with "dsec image rm", in its own project)");
  }
  for (const ImagePtr& image : images) {
    DSEC_CO_CHECK(co_await remove_image(call, std::string(auth::split_image(image->name).name)));
  }
  co_return co_await call.answer_empty();
}

Task<Result<>> remove_tags(Call& call) {
  DSEC_CO_TRY(request, co_await read_tags(call, "name"));
  DSEC_CO_TRY(images, co_await images_of(call, request.subject));
  if (images.empty()) {
    co_return no_such_template(request.subject);
  }
  std::erase_if(images, [&](const ImagePtr& image) {
    return std::ranges::count(request.tags, reference_of(*image).shown_tag()) == 0;
  });
  if (images.empty()) {
    co_return co_await call.answer_empty();
  }
  co_return co_await remove_images(call, request.subject, images);
}

Task<Result<>> delete_template(Call& call) {
  DSEC_CO_CHECK(check_runner(call));
  const std::string& name = call.parameters[0];
  if (const auto home = other_home_of(call, name)) {
    co_return co_await call.cluster->peers().relay(*home, call.exchange);
  }
  std::vector<BuildPtr> builds = all_builds();
  std::erase_if(builds, [&](const BuildPtr& build) {
    return build->ended.is_set() || build->name != name || build->project != call.caller.project;
  });
  for (const BuildPtr& build : builds) {
    DSEC_CO_CHECK(co_await cancel_build(call, build));
  }
  DSEC_CO_TRY(images, co_await images_of(call, name));
  if (images.empty() && !builds.empty()) {
    co_return co_await call.answer_empty();
  }
  co_return co_await remove_images(call, name, images);
}

constexpr Route kCatalogRoutes[] = {
    {"GET", "/templates", list_templates},
    {"GET", "/v2/templates", list_templates},
    {"GET", "/v2/templates/{name}", describe_template},
    {"GET", "/templates/aliases/{name}", find_alias},
    {"GET", "/templates/{name}/tags", list_tags},
    {"POST", "/templates/tags", assign_tags},
    {"DELETE", "/templates/tags", remove_tags},
    {"DELETE", "/templates/{name}", delete_template},
};

}  // namespace

std::span<const Route> catalog_routes() { return kCatalogRoutes; }

Task<Result<>> answer_page(Call& call, const PageQuery& query, const std::vector<ImagePtr>& images,
                           const std::function<json::object(const Image&)>& view) {
  std::map<std::string, ImagePtr, std::greater<>> rest;
  for (const ImagePtr& image : images) {
    const std::string place = cat(image->created_at_ms, '.', hash64(image->name));
    if (query.next_token.empty() || place < query.next_token) {
      rest[place] = image;
    }
  }
  http::Fields headers;
  json::value views = json::array();
  while (!rest.empty() && std::ssize(views.get_array()) < query.limit) {
    const auto next = rest.extract(rest.begin());
    views.get_array().emplace_back(view(*next.mapped()));
    headers.assign(rest.empty() ? 0 : 1, {"X-Next-Token", next.key()});
  }
  co_return co_await answer_with(call, 200, views, headers);
}

}  // namespace dsec::api::e2b::templates
