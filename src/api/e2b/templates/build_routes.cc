// A build's calls: the request, the uploads, the start and the status.
#include <algorithm>
#include <boost/json/serialize.hpp>

#include "api/dispatch.h"
#include "api/e2b/templates/builder.h"
#include "api/e2b/templates/routes.h"
#include "api/e2b/templates/templates.h"
#include "api/spread/asking.h"
#include "api/v1/json_values.h"
#include "api/v1/routes.h"
#include "base/crypto.h"
#include "base/scope_exit.h"
#include "http/relay.h"
#include "http/target.h"

namespace dsec::api::e2b::templates {
namespace {

constexpr std::string_view kUploadPath = "/templates/uploads/{inbox}/{hash}";
constexpr size_t kMostUploadsOfTemplate = 512;

std::optional<cluster::NodeId> unless_here(const Call& call, std::optional<cluster::NodeId> node) {
  const cluster::Membership& membership = call.cluster->membership();
  const bool is_other = node && node != membership.self() && !membership.roster()->is_lost(*node);
  return is_other && !call.errand ? node : std::nullopt;
}

std::optional<cluster::NodeId> other_maker_of(const Call& call, std::string_view build_id) {
  return call.cluster == nullptr || build_id.size() != 36
             ? std::nullopt
             : unless_here(call, parse_number<cluster::NodeId>(build_id.substr(28), 16));
}

// The one that the path names.
Result<BuildPtr> build_at(const Call& call) {
  for (const BuildPtr& build : all_builds()) {
    if (build->id() == call.parameters[1] && build->project == call.caller.project) {
      return build;
    }
  }
  return fail(Code::not_found, "build ", quote(call.parameters[1]),
              " not found; a build ends with the server that runs it, so build again");
}

struct BuildRequest {
  std::string name;
  std::string alias;
  std::string team;  // The key says which.
  std::vector<std::string> tags;
  Settings settings;

  Form form() {
    return {{"name", &name, "", v1::kImageName},
            {"alias", &alias, "", v1::kImageName},
            {"teamID", &team},
            {"tags", &tags, "", {0, 4 * kKiB}},
            {"cpuCount", &settings.cores, "", {1, kCpuRange.most}},
            {"memoryMB", &settings.memory_mb, "", kMemoryRange},
            {"minFreeDiskMb", &settings.disk_mb, "", {0, kDiskRange.most}}};
  }
};

Task<Result<>> pass_to(Call& call, cluster::NodeId node, std::string body) {
  http::Message message = http::message_of(call.exchange);
  message.body = std::move(body);
  const Abandoned gone = [&] { return call.exchange.client_gone(); };
  const cluster::Errand errand;
  DSEC_CO_TRY(reply, co_await call.cluster->peers().call(node, message, errand, gone));
  co_return co_await pass_on(call, reply);
}

Task<Result<>> request_build(Call& call) {
  DSEC_CO_CHECK(check_runner(call));
  DSEC_CO_TRY(body, co_await read_object(call));
  DSEC_CO_CHECK(refuse_fields(body, {"maxCpuCount", "maxMemoryMB"}));
  BuildRequest wanted;
  DSEC_CO_CHECK(fill_from_object(wanted.form(), body));
  const Reference reference = Reference::parse(wanted.name.empty() ? wanted.alias : wanted.name);
  if (const auto home = other_home_of(call, reference.name)) {
    co_return co_await pass_to(call, *home, json::serialize(body));
  }
  DSEC_CO_TRY(names, co_await names_to_publish(call, reference, wanted.tags));
  Settings& settings = wanted.settings;
  settings.build_id = new_build_id(call.cluster != nullptr ? call.cluster->membership().self() : 0);
  if (settings.disk_mb <= call.node.options().defaults.disk_limit_mb) {
    settings.disk_mb = 0;
  }
  DSEC_CO_CHECK(
      admit(std::make_shared<Build>(call.caller.project, reference.name, names, settings)));
  json::array tags;
  for (const std::string& name : names) {
    tags.emplace_back(Reference::parse(name).shown_tag());
  }
  const json::value listed = v1::list_of({reference.name});
  json::object answer{{"templateID", reference.name},
                      {"buildID", settings.build_id},
                      {"public", false},
                      {"names", listed},
                      {"aliases", listed},
                      {"tags", tags}};
  co_return co_await call.answer(202, std::move(answer));
}

std::string upload_url(const Call& call, const Inbox& inbox, const std::string& hash) {
  const bool is_secure = call.node.options().url.starts_with("https:") ||
                         call.exchange.header("X-Forwarded-Proto") == "https";
  const http::Target target{{"templates", "uploads", inbox.id, hash},
                            {{"proof", hmac_hex(inbox.secret, hash)}}};
  return cat(is_secure ? "https://" : "http://", to_utf8(call.exchange.header("Host")),
             http::format_target(target));
}

Task<Result<>> link_upload(Call& call) {
  DSEC_CO_CHECK(check_runner(call));
  const std::string& name = call.parameters[0];
  const std::string& hash = call.parameters[1];
  if (const auto home = other_home_of(call, name)) {
    co_return co_await call.cluster->peers().relay(*home, call.exchange);
  }
  if (hash.size() != 64 || hash.find_first_not_of("0123456789abcdef") != std::string::npos) {
    co_return fail(Code::invalid_request, "the hash must be 64 hex digits, not ", quote(hash));
  }
  const auto found = std::ranges::find_if(all_builds(), [&](const BuildPtr& build) {
    return build->inbox && build->name == name && build->project == call.caller.project;
  });
  if (found == all_builds().end()) {
    co_return fail(Code::not_found, "template ", quote(name),
                   " has no build that waits for files; build again");
  }
  Inbox& inbox = *(*found)->inbox;
  inbox.used_at = Clock::now();
  json::object answer{{"present", inbox.by_hash.contains(hash)},
                      {"url", upload_url(call, inbox, hash)}};
  co_return co_await call.answer(201, std::move(answer));
}

Task<Result<>> trigger_build(Call& call) {
  DSEC_CO_CHECK(check_runner(call));
  if (const auto maker = other_maker_of(call, call.parameters[1])) {
    co_return co_await call.cluster->peers().relay(*maker, call.exchange);
  }
  DSEC_CO_TRY(body, co_await read_object(call));
  DSEC_CO_TRY(build, build_at(call));
  if (build->state != Build::State::waiting) {
    co_return fail(Code::key_conflict, "build ", build->id(), " no longer waits to be started",
                   build->failure.empty() ? "" : ": ", build->failure);
  }
  auto recipe = read_recipe(std::move(body), *build->inbox);
  if (!recipe) {
    build->end(Failure(recipe.error()));  // No SDK tries again, and its files should go.
    co_return Failure(recipe.error());
  }
  start_build(call, build, std::move(*recipe));
  co_return co_await call.answer(202, json::object());
}

json::object status_view(const Build& build, size_t offset, size_t limit) {
  constexpr const char* kStates[] = {"waiting", "building", "ready", "error"};
  json::array entries;
  json::array texts;
  const std::span all(build.log.lines());
  const auto rest = all.subspan(std::min(offset, all.size()));
  for (const BuildLog::Line& line : rest.first(std::min(limit, rest.size()))) {
    entries.push_back(json::object{{"timestamp", v1::timestamp(line.at_ms)},
                                   {"level", line.level},
                                   {"step", line.step},
                                   {"message", line.text}});
    texts.emplace_back(line.text);
  }
  json::object view{{"templateID", build.name},
                    {"buildID", build.id()},
                    {"status", kStates[static_cast<size_t>(build.state)]},
                    {"logEntries", std::move(entries)},
                    {"logs", std::move(texts)}};
  if (build.state == Build::State::error) {
    view["reason"] = json::object{{"message", build.failure}, {"step", build.log.step()}};
  }
  return view;
}

// The image is all that outlives the server.
Task<Result<BuildPtr>> recall_build(const Call& call, Error missing) {
  DSEC_CO_TRY(images, co_await visible_images(call));
  for (const ImagePtr& image : images) {
    if (image->source == "template:" + call.parameters[1]) {
      auto build = std::make_shared<Build>(call.caller.project, reference_of(*image).name);
      build->settings.build_id = call.parameters[1];
      build->end(ok());
      co_return build;
    }
  }
  co_return Failure(missing);
}

Task<Result<>> report_build(Call& call) {
  if (const auto maker = other_maker_of(call, call.parameters[1])) {
    co_return co_await call.cluster->peers().relay(*maker, call.exchange);
  }
  int64_t offset = 0;
  int64_t limit = 1000;
  const Form form = {{"logsOffset", &offset, "", {0, INT32_MAX}}, {"limit", &limit, "", {0, 1000}}};
  DSEC_CO_CHECK(call.read_query(form));
  auto build = build_at(call);
  if (!build) {
    DSEC_CO_TRY(recalled, co_await recall_build(call, build.error()));
    build = recalled;
  }
  co_return co_await call.answer(
      200, status_view(**build, static_cast<size_t>(offset), static_cast<size_t>(limit)));
}

Result<std::shared_ptr<Inbox>> inbox_at(const http::Exchange& exchange) {
  const std::vector<std::string>& path = exchange.segments();
  for (const BuildPtr& build : all_builds()) {
    if (build->inbox && build->inbox->id == path[2] &&
        same_secret(http::find_header(exchange.query(), "proof"),
                    hmac_hex(build->inbox->secret, path[3]))) {
      return build->inbox;
    }
  }
  return fail(Code::forbidden, "this link is wrong, or its build no longer waits for files");
}

Task<Result<>> receive_files(Call& call) {
  const std::vector<std::string>& path = call.exchange.segments();
  if (const auto maker = other_maker_of(call, path[2])) {
    co_return co_await call.cluster->peers().relay(*maker, call.exchange);
  }
  DSEC_CO_TRY(inbox, inbox_at(call.exchange));
  if (inbox->by_hash.size() + inbox->receiving >= kMostUploadsOfTemplate) {
    co_return fail(Code::too_large, "a build may have ", kMostUploadsOfTemplate, " archives");
  }
  ++inbox->receiving;
  const ScopeExit leave([&] {
    --inbox->receiving;
    inbox->used_at = Clock::now();
  });
  DSEC_CO_TRY(upload, co_await Upload::receive(call));
  inbox->by_hash[path[3]] = upload;
  co_return co_await call.answer(200, json::object());
}

constexpr Route kBuildRoutes[] = {
    {"POST", "/v3/templates", request_build},
    {"GET", "/templates/{name}/files/{hash}", link_upload},
    {"POST", "/v2/templates/{name}/builds/{build}", trigger_build},
    {"GET", "/templates/{name}/builds/{build}/status", report_build},
};

}  // namespace

std::span<const Route> build_routes() { return kBuildRoutes; }

std::optional<cluster::NodeId> other_home_of(const Call& call, std::string_view name) {
  if (call.cluster == nullptr) {
    return std::nullopt;
  }
  const size_t bucket = hash64(call.job(name)) % kBuckets;
  return unless_here(call, call.cluster->membership().roster()->home_of(bucket));
}

}  // namespace dsec::api::e2b::templates

namespace dsec::api::e2b {

bool is_template_upload(const http::Exchange& exchange) {
  return exchange.method() == "PUT" && is_at(exchange, templates::kUploadPath);
}

Task<Result<>> receive_template_upload(Call& call) { return templates::receive_files(call); }

}  // namespace dsec::api::e2b
