#include "api/e2b/templates/catalog.h"

#include <endian.h>

#include <algorithm>
#include <boost/json/serialize.hpp>

#include "api/inner_call.h"
#include "base/crypto.h"
#include "base/log.h"
#include "image/disk_image.h"
#include "image/reference.h"

namespace dsec::api::e2b::templates {
namespace {

constexpr std::string_view kSettingsStart = "DSEC_E2B_TEMPLATE=";
constexpr int64_t kSettingsFormat = 1;
constexpr std::string_view kBaseOfE2b = "e2bdev/base";
constexpr std::string_view kDraftStart = "e2b-draft/";
constexpr size_t kMostTags = 16;

bool holds_settings(std::string_view variable) { return variable.starts_with(kSettingsStart); }

std::string encode_settings(const Settings& settings) {
  const json::object fields{{"format", kSettingsFormat},      {"build", settings.build_id},
                            {"cores", settings.cores},        {"memory_mb", settings.memory_mb},
                            {"disk_mb", settings.disk_mb},    {"start", settings.start_command},
                            {"ready", settings.ready_command}};
  return cat(kSettingsStart, json::serialize(fields));
}

// An imported image may bring any text here.
Result<> decode_settings(std::string_view text, Settings& settings) {
  int64_t format = number_in(object_in(text), "format");
  if (format > kSettingsFormat) {
    return fail(Code::unsupported, "they have format ", format, "; upgrade dsec");
  }
  return fill_from_json({{"format", &format, "", {1, kSettingsFormat}, kRequired},
                         {"build", &settings.build_id, "", {36, 36}},
                         {"cores", &settings.cores, "", {0, kCpuRange.most}},
                         {"memory_mb", &settings.memory_mb, "", {0, kMemoryRange.most}},
                         {"disk_mb", &settings.disk_mb, "", {0, kDiskRange.most}},
                         {"start", &settings.start_command, "", kCommandSize},
                         {"ready", &settings.ready_command, "", kCommandSize}},
                        text);
}

std::string as_uuid(std::string_view digits) {
  return cat(digits.substr(0, 8), '-', digits.substr(8, 4), "-8", digits.substr(13, 3), "-8",
             digits.substr(17, 3), '-', digits.substr(20, 12));
}

std::string name_in_project(const Image& image) {
  return std::string(auth::split_image(image.name).name);
}

bool is_draft(const Image& image) { return name_in_project(image).starts_with(kDraftStart); }

Result<> check_new_name(const Reference& reference) {
  const std::string& name = reference.name;
  DSEC_CHECK(image::check_name(name));
  // The first two are routes where a template's name would be.
  if (name == "tags" || name == "aliases" || name == kBaseOfE2b || name.starts_with(kDraftStart) ||
      name.find_first_of(":@") != std::string::npos || reference.image_name() == kBaseImageName) {
    return fail(Code::invalid_request, "a template cannot be called ", quote(name),
                "; pick another name");
  }
  if (reference.tag.empty() || reference.tag.find_first_of(":/@") != std::string::npos ||
      !image::check_name(reference.tag)) {
    return fail(Code::invalid_request, "invalid tag ", quote(reference.tag),
                "; use letters, digits and . _ - +, starting with a letter or digit");
  }
  return {};
}

Task<Result<>> check_replaceable(const Call& call, std::string scoped_name) {
  const auto holder = co_await call.node.images().find(scoped_name);
  if (!holder) {
    co_return holder.error().code == Code::image_not_found ? ok() : Failure(holder.error());
  }
  if (!is_template_or_snapshot(**holder)) {
    co_return fail(Code::name_exists, "image ", quote(name_in_project(**holder)),
                   " was imported, and would be lost; ",
                   R"(pick another name, or remove it with "dsec image rm")");
  }
  co_return ok();
}

Result<> store_under(ImageStore& store, Image image, std::string name) {
  image.name = std::move(name);
  image::Meter unseen({}, {});
  DSEC_TRY(scratch, store.make_scratch());
  DSEC_CHECK(store.publish(std::move(image), true, scratch.get(), unseen));
  return {};
}

}  // namespace

Reference Reference::parse(std::string_view text) {
  const size_t mark = text.find_last_of(":/");
  if (mark == std::string_view::npos || text[mark] == '/' || mark + 1 == text.size() ||
      text.find('@') != std::string_view::npos) {
    return {std::string(text)};
  }
  return {std::string(text.substr(0, mark)), std::string(text.substr(mark + 1))};
}

std::string Reference::image_name() const {
  if (name == kBaseOfE2b && (shown_tag() == kDefaultTag || tag == "latest")) {
    return std::string(kBaseImageName);
  }
  return shown_tag() == kDefaultTag ? name : cat(name, ':', tag);
}

void Settings::add_limits(json::object& fields) const {
  const std::pair<std::string_view, int64_t> limits[] = {
      {"cpu_cores_limit", cores}, {"memory_limit_mb", memory_mb}, {"disk_limit_mb", disk_mb}};
  for (const auto& [name, value] : limits) {
    if (value > 0) {
      fields.emplace(name, value);
    }
  }
}

Result<Template> Template::of(const Image& image) {
  Template seen{image, {.build_id = as_uuid(image::hex_of(image.digest))}};
  if (image.source == kBaseImageSource) {
    seen.image.user = kUsualUser;
    seen.image.workdir = kUsualHome;
  }
  if (const auto found = std::ranges::find_if(image.env, holds_settings);
      found != image.env.end()) {
    const auto decoded = decode_settings(found->substr(kSettingsStart.size()), seen.settings);
    if (!decoded) {
      return fail_within(decoded.error(), "the template settings in the ENV of image ",
                         quote(name_in_project(image)));
    }
    std::erase_if(seen.image.env, holds_settings);
  }
  return seen;
}

void Template::set_variables(const json::object& variables) {
  std::erase_if(image.env, [&](std::string_view entry) {
    return variables.contains(entry.substr(0, entry.find('=')));
  });
  for (const auto& [name, value] : variables) {
    image.env.push_back(cat(std::string_view(name), '=', std::string_view(value.as_string())));
  }
  std::erase_if(image.env, holds_settings);
}

Reference reference_of(const Image& image) { return Reference::parse(name_in_project(image)); }

bool is_snapshot(const Image& image) { return image.source.starts_with("snapshot:"); }

bool is_template_or_snapshot(const Image& image) {
  return is_snapshot(image) || std::ranges::any_of(image.env, holds_settings);
}

std::string new_build_id(uint32_t node) {
  const uint32_t in_order = htobe32(node);
  return as_uuid(random_hex(12) + to_hex({reinterpret_cast<const char*>(&in_order), 4}));
}

Result<> check_runner(const Call& call) {
  return call.caller.key.role >= auth::Role::runner
             ? ok()
             : fail(Code::forbidden, "this needs a key with the role runner");
}

Task<Result<Template>> find_template(const Call& call, std::string reference) {
  const std::string name = Reference::parse(reference).image_name();
  DSEC_CO_TRY(image, co_await call.node.images().find(name, call.caller.project));
  co_return Template::of(*image);
}

Task<Result<std::vector<ImagePtr>>> visible_images(const Call& call) {
  DSEC_CO_TRY(all, co_await call.node.images().list());
  std::map<std::string, ImagePtr> nearest;
  for (const ImagePtr& image : all.images) {
    if (auth::is_within(call.caller.project, auth::split_image(image->name).project)) {
      ImagePtr& known = nearest[name_in_project(*image)];
      known = known && known->name.size() > image->name.size() ? known : image;
    }
  }
  std::vector<ImagePtr> images;
  for (const auto& [name, image] : nearest) {
    if (!image->loose && !image::is_disk(*image) && !is_draft(*image)) {
      images.push_back(image);
    }
  }
  co_return images;
}

Task<Result<std::vector<std::string>>> names_to_publish(const Call& call, Reference reference,
                                                        std::vector<std::string> tags) {
  if (!reference.tag.empty() || tags.empty()) {
    tags.emplace(tags.begin(), reference.shown_tag());
  }
  if (tags.size() > kMostTags) {
    co_return fail(Code::invalid_request, "give at most ", kMostTags, " tags at once");
  }
  std::vector<std::string> names;
  for (const std::string& tag : tags) {
    reference.tag = tag;
    DSEC_CO_CHECK(check_new_name(reference));
    const std::string name = reference.image_name();
    DSEC_CO_TRY(scoped, auth::scope_image(call.caller.project, name));
    DSEC_CO_CHECK(image::check_name(scoped));
    DSEC_CO_CHECK(co_await check_replaceable(call, scoped));
    if (std::ranges::count(names, name) == 0) {
      names.push_back(name);
    }
  }
  co_return names;
}

Task<Result<>> publish(const Call& call, const Template& made, std::vector<std::string> names) {
  static Workers publishers("dsec-template", 4);
  ImageStore& store = call.node.images().store();
  Image image = made.image;
  image.env.push_back(encode_settings(made.settings));
  for (const std::string& name : names) {
    DSEC_CO_TRY(scoped, auth::scope_image(call.caller.project, name));
    DSEC_CO_CHECK(co_await check_replaceable(call, scoped));  // A build takes a while.
    const auto write = [&] { return store_under(store, image, scoped); };
    if (const auto written = co_await publishers.run(write); !written) {
      co_return fail_within(store.explain(written.error()), "store image ", quote(name));
    }
  }
  co_return ok();
}

Task<Result<>> remove_image(const Call& call, std::string name) {
  const http::Target target{{"images"}, {{"name", name}}};
  const json::object none;
  DSEC_CO_CHECK(co_await call_v1(call, "DELETE", target, none));
  co_return ok();
}

Task<Result<ImagePtr>> take_draft(const Call& call, std::string sandbox_id) {
  const std::string name = cat(kDraftStart, random_hex(12));
  const http::Target target{{"sandboxes", sandbox_id, "snapshot"}};
  const json::object request{{"name", name}, {"keep_traces", true}};
  DSEC_CO_CHECK(co_await call_v1(call, "POST", target, request));
  co_return co_await call.node.images().find(name, call.caller.project);
}

Task<> remove_draft(const Call& call, ImagePtr draft) {
  const auto removed = co_await remove_image(call, name_in_project(*draft));
  if (!removed && removed.error().code != Code::image_not_found) {
    log_warning("image ", quote(draft->name), " stays for now: ", removed.error().message);
  }
}

Task<> remove_old_drafts(const Call& call) {
  constexpr int64_t kOldMs = 2h / 1ms;
  const auto all = co_await call.node.images().list();
  if (!all) {
    co_return;
  }
  for (const ImagePtr& image : all->images) {
    if (is_draft(*image) && is_snapshot(*image) && image->created_at_ms < unix_millis() - kOldMs &&
        auth::split_image(image->name).project == call.caller.project) {
      co_await remove_draft(call, image);
    }
  }
}

}  // namespace dsec::api::e2b::templates
