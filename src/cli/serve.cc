// dsec serve: wires the parts together, and runs them.
#include <malloc.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <csignal>

#include "api/api.h"
#include "api/monitor/activity.h"
#include "api/monitor/request_log.h"
#include "backend/container/checks.h"
#include "base/crypto.h"
#include "base/log_events.h"
#include "cli/cluster_config.h"
#include "cli/server_lock.h"
#include "cluster/cluster.h"
#include "http/heartbeat.h"
#include "os/file.h"

namespace dsec::cli {
namespace {

struct Listeners {
  std::unique_ptr<http::Server> api;
  std::unique_ptr<http::Server> sandbox_fusion;  // Null unless it was asked for.

  std::string run_code_url() const { return sandbox_fusion->url() + "/run_code"; }
};

void prepare_process() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGCHLD, SIG_DFL);
  umask(022);
  rlimit descriptors{};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  descriptors.rlim_cur = descriptors.rlim_max;
  setrlimit(RLIMIT_NOFILE, &descriptors);
  // The host's OOM killer then never picks it. Without CAP_SYS_RESOURCE this fails, and sandboxes
  // still go first.
  std::ignore = write_setting(AT_FDCWD, "/proc/self/oom_score_adj", "-1000");
  // Large bodies go back to the kernel when freed, while streamed pieces reuse the heap.
  mallopt(M_MMAP_THRESHOLD, kMiB);
  mallopt(M_TRIM_THRESHOLD, 4 * kMiB);
}

Result<> require_support(const std::string& state_directory) {
  for (const Check& check : check_container_support(state_directory)) {
    if (check.verdict == Check::Verdict::failed) {
      return fail(Code::unsupported, check.name, ": ", check.detail,
                  " (\"dsec doctor\" lists all checks)");
    }
  }
  return {};
}

// Others may pass through to a client.json that is theirs, and read nothing else.
Result<ServerLock> claim_state_directory(const std::string& directory) {
  DSEC_CHECK(make_directories(AT_FDCWD, directory, 0755));
  DSEC_TRY(lock, ServerLock::open(directory));
  if (!lock.try_take()) {
    return fail(Code::invalid_request, "another server (pid ", lock.holder(), ") is using ",
                directory, "; stop it, or give another --state-dir");
  }
  for (const char* name : {"/node", "/images", "/containers"}) {
    DSEC_TRY(folder, ensure_directory(AT_FDCWD, directory + name, 0700));
    DSEC_SYS(fchmod(folder.get(), 0700), "close ", directory, name);
  }
  unlink((directory + "/client.json").c_str());
  return std::move(lock);
}

Result<std::string> load_api_key(const std::string& directory) {
  const std::string path = directory + "/api_key";
  const auto stored = read_file(AT_FDCWD, path, kKiB);
  if (stored && !trim(*stored).empty()) {
    return std::string(trim(*stored));
  }
  if (!stored && stored.error().os_error != ENOENT) {
    return Failure(stored.error());
  }
  std::string key = "e2b_" + random_hex(20);
  DSEC_CHECK(replace_file(AT_FDCWD, path, key + "\n", 0600));
  return key;
}

std::optional<uint32_t> id_from_sudo(const char* variable) {
  const char* text = std::getenv(variable);
  return text == nullptr ? std::nullopt : parse_number<uint32_t>(text);
}

// Clients take the file's appearance to mean that the server is ready, so it appears whole.
Result<> announce(const std::string& directory, const Listeners& listeners,
                  const std::string& api_key) {
  boost::json::object settings{{"url", listeners.api->url()}, {"api_key", api_key}};
  if (listeners.sandbox_fusion) {
    settings["sandbox_fusion_url"] = listeners.run_code_url();
  }
  const std::string draft = directory + "/node/client.json";
  DSEC_CHECK(replace_file(AT_FDCWD, draft, boost::json::serialize(settings) + "\n", 0600));
  if (const auto uid = id_from_sudo("SUDO_UID")) {
    DSEC_SYS(chown(draft.c_str(), *uid, id_from_sudo("SUDO_GID").value_or(0)),
             "give away client.json");
  }
  DSEC_SYS(rename(draft.c_str(), (directory + "/client.json").c_str()), "write client.json");
  return {};
}

void start_serving(const Config& config, const Listeners& listeners,
                   const http::Handlers& handlers) {
  using api::monitor::Logged;
  const Logged logged = config.log_requests == "all"      ? Logged::all
                        : config.log_requests == "failed" ? Logged::failed
                                                          : Logged::none;
  spawn(listeners.api->serve(api::monitor::with_request_log(handlers, logged)));
  if (listeners.sandbox_fusion) {
    const api::sandbox_fusion::Settings& settings = config.sandbox_fusion;
    auto translating = api::sandbox_fusion::make_handlers(settings, handlers, config.node.api_key,
                                                          config.fncall.max_queued_bytes);
    spawn(listeners.sandbox_fusion->serve(
        http::with_heartbeat(api::monitor::with_request_log(std::move(translating), logged),
                             from_seconds(settings.heartbeat_s))));
    log_info("running code from ", listeners.run_code_url(), " in image ", quote(settings.image),
             ", for anyone who reaches it");
  }
}

// Everything is made to survive kill -9, so there is nothing else to wind up.
Task<> run_until_stopped(const Config& config, Node& node, cluster::Cluster* cluster,
                         const Listeners& listeners, http::Handlers handlers) {
  const NodeOptions& options = node.options();
  Result<> started;
  spawn(api::monitor::sample_activity(node));
  start_serving(config, listeners, handlers);
  if (cluster != nullptr) {
    started = co_await cluster->start(handlers);
  }
  if (started) {
    started = announce(options.state_directory, listeners, options.api_key);
  }
  if (!started) {
    _exit(report_failure(started));
  }
  log_info("serving ", listeners.api->url(), " from ", options.state_directory,
           cluster != nullptr ? cat(", as node ", options.name, " at ", options.url) : "");
  co_await stop_signal();
  co_await node.drain(after(5s));
  log_info("stopping; sandboxes keep running until \"dsec down\"");
  _exit(0);
}

// The API's listener may take half the descriptors, and this one a quarter.
Result<std::unique_ptr<http::Server>> listen_for_sandbox_fusion(const Config& config) {
  rlimit descriptors{};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  const size_t per_connection = config.tls.cert_file.empty() ? 1 : 3;
  auto server = http::Server::listen(
      config.sandbox_fusion.listen, {.connections = descriptors.rlim_cur / 4 / per_connection + 1});
  return server ? std::move(server) : fail_within(server.error(), "--sandbox-fusion");
}

Result<Listeners> listen(Config& config) {
  DSEC_TRY(server, http::Server::listen(config.listen));
  DSEC_TRY(fusion, config.sandbox_fusion.listen.empty() ? std::unique_ptr<http::Server>()
                                                        : listen_for_sandbox_fusion(config));
  if (!config.tls.cert_file.empty()) {
    DSEC_TRY(tls, http::Tls::for_server(config.tls));
    server->secure_with(tls);
    if (fusion) {
      fusion->secure_with(tls);
    }
  }
  const std::string url = server->url();
  config.node.api_port = parse_number<uint16_t>(url.substr(url.rfind(':') + 1)).value_or(0);
  DSEC_TRY(advertised, advertised_url(config, url));
  config.node.url = advertised;
  return Listeners{std::move(server), std::move(fusion)};
}

Result<> run_server(const ServeOptions& options) {
  DSEC_TRY(config, load_config(options));
  set_log_format(config.log_format == "json" ? LogFormat::json : LogFormat::text);
  DSEC_CHECK(complete_cluster_config(config, options));
  const std::string& directory = config.node.state_directory;
  DSEC_CHECK(require_support(directory));
  prepare_process();
  DSEC_TRY(lock, claim_state_directory(directory));
  std::ignore = lock;
  DSEC_TRY(listeners, listen(config));
  DSEC_TRY(own_key, load_api_key(directory));
  DSEC_TRY(own_records, auth::FileRecords::open(directory + "/node/projects"));

  const bool is_in_cluster = config.node.is_in_cluster;
  DSEC_TRY(peer_tls,
           is_in_cluster ? http::Tls::for_client({.ca_file = config.tls.ca_file}) : nullptr);
  DSEC_TRY(foothold, is_in_cluster
                         ? cluster::gain_foothold(config.cluster, *config.node.store, directory,
                                                  {own_key, own_records->all()})
                         : cluster::Foothold());
  config.node.api_key = is_in_cluster ? foothold.identity.api_key : own_key;
  auth::Directory projects(
      is_in_cluster ? static_cast<auth::Records&>(*foothold.records) : *own_records,
      config.node.api_key);

  DSEC_TRY(containers, open_container_backend(config.container));
  DSEC_TRY(backend, add_vm_backends(std::move(containers), directory, config.vm));
  DSEC_TRY(node, Node::open(config.node, *backend, projects));
  node->offer_fncalls(*backend, config.fncall);
  const auto cluster =
      is_in_cluster ? std::make_unique<cluster::Cluster>(config.cluster, foothold, *node, peer_tls)
                    : nullptr;
  run_loop(run_until_stopped(config, *node, cluster.get(), listeners,
                             api::make_handlers(*node, config.cluster, cluster.get())));
  return {};
}

}  // namespace

int serve(const ServeOptions& options) { return report_failure(run_server(options)); }

}  // namespace dsec::cli
