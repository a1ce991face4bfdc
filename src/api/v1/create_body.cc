#include "api/v1/create_body.h"

#include <cmath>

#include "api/v1/audit_routes.h"
#include "api/v1/device_names.h"
#include "cluster/settings.h"
#include "image/bounds.h"
#include "network/recording_store.h"
#include "node/audit/audits.h"

namespace dsec::api::v1 {

namespace {

constexpr size_t kMostLabels = 64;

Result<BackendKind> choose_backend(const CreateBody& body) {
  const auto least = body.isolation.empty() ? BackendKind::container
                                            : value_named<BackendKind>(kIsolations, body.isolation);
  const auto kind =
      body.backend.empty() ? least : value_named<BackendKind>(kBackends, body.backend);
  if (kind < least) {
    return fail(Code::invalid_request, "backend ", quote(body.backend), " does not give isolation ",
                quote(body.isolation), "; leave out one of them");
  }
  const bool is_full = kind == BackendKind::fullvm;
  const std::pair<std::string_view, bool> misplaced[] = {
      {"dax", body.dax && kind != BackendKind::microvm},
      {"firmware", body.firmware != "auto" && !is_full},
      {"agent", !body.agent && !is_full},
      {"layers", !body.layers.empty() && is_full},
  };
  for (const auto& [field, found] : misplaced) {
    if (found) {
      return fail(Code::invalid_request, '"', field, "\" is not for a ", word_for(kBackends, kind),
                  "; leave it out, or choose another backend");
    }
  }
  return kind;
}

std::string_view obstacle_to_durability(const Call& call, const CreateBody& body) {
  if (call.cluster == nullptr) {
    return "this server is in no cluster";
  }
  if (body.key.empty()) {
    return "it has no key, by which to go on";
  }
  return body.network.private_network.empty() ? "" : "its private network would not move with it";
}

}  // namespace

Result<> check_node_labels(const Call& call, const std::vector<std::string>& labels) {
  if (call.cluster == nullptr && !std::ranges::includes(call.settings->labels, labels)) {
    return fail(Code::invalid_request,
                "this node lacks some of \"node_labels\"; see cluster.labels in its config");
  }
  return {};
}

Form lifetime_fields(double& seconds, std::string& end) {
  return {
      {"lifetime_s", &seconds, "How long it may run from now, busy or not; 0 is for ever.",
       kTtlRange},
      {.name = "lifetime_end",
       .target = &end,
       .help = "What happens then.",
       .one_of = "stop pause"},
  };
}

Form CreateBody::form() {
  Form all = {
      {"image", &image, "NAME or NAME@DIGEST.", kImageName, kRequired},
      {"layers", &layers, "Names, stacked on the image in order.", {0, 64 * kKiB}},
      {.name = "backend",
       .target = &backend,
       .help = "The kind of sandbox; container by default.",
       .one_of = kBackends},
      {.name = "isolation",
       .target = &isolation,
       .help = "In place of backend: the cheapest one that has its own of these.",
       .one_of = kIsolations},
      {"dax", &dax, "For a microVM: map the layers, and so share the host's page cache."},
      {.name = "firmware", .target = &firmware, .help = "For a full VM.", .one_of = kFirmwares},
      {"agent", &agent, "For a full VM: put the agent on its disk, and wait for it."},
      {"memory_limit_mb", &limits.memory_limit_mb, "The hard limit.", kMemoryRange},
      {"memory_request_mb", &memory_request_mb, "What admission reserves.", {0, kMemoryRange.most}},
      {"cpu_cores_limit", &limits.cpu_cores_limit, "May be a fraction.", kCpuRange},
      {"disk_limit_mb", &limits.disk_limit_mb, "For changed files.", kDiskRange},
      {"pids_limit", &limits.pids_limit, "Processes and threads.", kPidsRange},
      {"ttl_running_stop", &limits.ttl_running_stop, "Idle seconds; 0 is never.", kTtlRange},
      {"ttl_paused_stop", &limits.ttl_paused_stop, "Paused seconds; 0 is never.", kTtlRange},
      {"wait_s", &wait_s, "How long to wait for room, or for the image.", {0, 86400}},
      {"env", &env, "Added to the image's ENV.", kEnvSize},
      {"workdir", &workdir, "Overrides the image's WORKDIR. Absolute.", kPath},
      {"init_user", &init_user, "Overrides the image's USER.", kName},
      {.name = "qos", .target = &qos, .help = "The CPU class.", .one_of = "latency batch"},
      {"job", &job, "For acting on many at once.", kName},
      {"labels", &labels, "Up to 64, for finding it.", {0, 16 * kKiB}},
      {"key", &key, "Get or create: one sandbox for each job and key.", kName},
      {.name = "durable",
       .target = &durable,
       .help = "Ship its log to the store, to outlive its node. With auto, only where that can be.",
       .one_of = "wanted auto"},
      node_labels_field(node_labels),
  };
  std::ranges::move(lifetime_fields(lifetime_s, lifetime_end), std::back_inserter(all));
  std::ranges::move(network.form(limits), std::back_inserter(all));
  std::ranges::move(audit_fields(audit_rules), std::back_inserter(all));
  return all;
}

uint64_t in_thousandths(double number) {
  return static_cast<uint64_t>(std::ceil(number * 1000 - 1e-6));
}

Result<CreateRequest> translate(const Call& call, const CreateBody& body) {
  const Defaults& limits = body.limits;
  if (body.memory_request_mb > limits.memory_limit_mb) {
    return fail(Code::invalid_request, "\"memory_request_mb\" must be at most memory_limit_mb, ",
                limits.memory_limit_mb);
  }
  if (!body.workdir.empty() && !body.workdir.starts_with('/')) {
    return fail(Code::invalid_request, "\"workdir\" must be an absolute path");
  }
  if (body.labels.size() > kMostLabels) {
    return fail(Code::invalid_request, "\"labels\" may have ", kMostLabels, " entries");
  }
  if (body.layers.size() >= image::kMaxLayers) {
    return fail(Code::too_large, "\"layers\" may have ", image::kMaxLayers - 1, " entries");
  }
  DSEC_TRY(kind, choose_backend(body));
  DSEC_CHECK(check_audit_rules(kind, body.audit_rules));
  Description description{
      .shape = {body.image, as_entries(body.env), body.workdir, body.init_user,
                static_cast<uint64_t>(limits.memory_limit_mb),
                static_cast<uint64_t>(body.memory_request_mb),
                in_thousandths(limits.cpu_cores_limit), static_cast<uint64_t>(limits.disk_limit_mb),
                static_cast<uint64_t>(limits.pids_limit), body.layers, kind, body.dax,
                value_named<Firmware>(kFirmwares, body.firmware), !body.agent, body.audit_rules},
      .backend = std::string(word_for(kBackends, kind)),
      .labels = as_entries(body.labels),
      .qos = body.qos == "batch" ? Qos::batch : Qos::latency,
      .idle_ttl_ms = in_thousandths(limits.ttl_running_stop),
      .paused_ttl_ms = in_thousandths(limits.ttl_paused_stop),
      .lifetime = {in_thousandths(body.lifetime_s), body.lifetime_end == "pause"},
  };
  DSEC_TRY(wishes, translate(body.network, limits));
  DSEC_CHECK(wishes.recording.empty() ? ok() : network::check_recording_name(wishes.recording));
  DSEC_TRY(recording, auth::scope_recording(call.caller.project, wishes.recording));
  wishes.recording = recording;
  description.network = std::move(wishes);
  description.node_labels = as_entries(body.node_labels);
  DSEC_CHECK(check_node_labels(call, description.node_labels));
  const std::string_view obstacle = obstacle_to_durability(call, body);
  description.durable = !body.durable.word.empty() && obstacle.empty();
  if (body.durable.word == "wanted" && !description.durable) {
    description.warnings.push_back(cat("it is not durable: ", obstacle));
  }
  return CreateRequest{.description = std::move(description),
                       .job = call.job(body.job),
                       .key = body.key,
                       .wait = from_seconds(body.wait_s),
                       .secret = call.secret(),
                       .may_queue = !call.errand || call.errand->may_queue,
                       .only_resumes = call.errand && call.errand->order.only_resumes};
}

}  // namespace dsec::api::v1
