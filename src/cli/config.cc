#include "cli/config.h"

#include <toml++/toml.h>

#include <filesystem>
#include <functional>

#include "agent/protocol/startup.h"
#include "os/file.h"

namespace dsec::cli {
namespace {

// Stores a value, or says what it should have been.
using Setter = std::function<std::string(const toml::node&)>;
using Keys = std::map<std::string, Setter, std::less<>>;

Setter text(std::string& target) {
  return [&target](const toml::node& node) -> std::string {
    target = node.value_exact<std::string>().value_or("");
    return target.empty() || target.find('\0') != std::string::npos ? "a non-empty string in quotes"
                                                                    : "";
  };
}

Setter path(std::string& target) {
  return [&target](const toml::node& node) -> std::string {
    return text(target)(node).empty() && target.starts_with('/') ? ""
                                                                 : "an absolute path in quotes";
  };
}

Setter word(std::string& target, std::string_view words) {
  return [&target, words](const toml::node& node) -> std::string {
    target = node.value_exact<std::string>().value_or("");
    return std::ranges::count(split(words, ' '), target) > 0 ? "" : cat("one of: ", words);
  };
}

Setter texts(std::vector<std::string>& target) {
  return [&target](const toml::node& node) -> std::string {
    const toml::array* list = node.as_array();
    if (list == nullptr || (!list->empty() && !list->is_homogeneous<std::string>())) {
      return "a list of strings";
    }
    target.clear();
    for (const toml::node& element : *list) {
      target.push_back(*element.value<std::string>());
    }
    return "";
  };
}

Setter flag(bool& target) {
  return [&target](const toml::node& node) -> std::string {
    target = node.value_or(false);
    return node.is_boolean() ? "" : "true or false";
  };
}

// Stores the number times `unit`.
template <class Number, class Target>
Setter number(Target& target, Range range, Number unit = 1) {
  return [&target, range, unit](const toml::node& node) -> std::string {
    constexpr bool kWhole = std::is_integral_v<Number>;
    const auto value = node.is_integer() || !kWhole ? node.value<double>() : std::nullopt;
    if (!value || !(*value >= range.least && *value <= range.most)) {
      return cat(kWhole ? "a whole number" : "a number", " from ", range.least, " to ", range.most);
    }
    target = static_cast<Number>(static_cast<Number>(*value) * unit);
    return "";
  };
}

Keys keys_of(Config& config) {
  Defaults& defaults = config.node.defaults;
  AdmissionPolicy& admission = config.node.admission;
  ContainerOptions& container = config.container;
  cache::Policy& cache = config.node.cache;
  api::sandbox_fusion::Settings& fusion = config.sandbox_fusion;
  constexpr double kLastIdBase = UINT32_MAX - (kContainerSlots + 2.0) * protocol::kIdsPerSandbox;
  return {
      {"state_dir", text(config.node.state_directory)},
      {"listen", text(config.listen)},
      {"node", text(config.node.name)},
      {"store", text(config.store.location)},
      {"log.format", word(config.log_format, "text json")},
      {"log.requests", word(config.log_requests, "none failed all")},
      {"sandbox_fusion.listen", text(fusion.listen)},
      {"sandbox_fusion.image", text(fusion.image)},
      {"sandbox_fusion.layers", texts(fusion.layers)},
      {"sandbox_fusion.project", text(fusion.project)},
      {"sandbox_fusion.wait_s", number<double>(fusion.wait_s, {0, 86400})},
      {"sandbox_fusion.heartbeat_s", number<double>(fusion.heartbeat_s, {0, 3600})},
      {"default_registry", text(config.node.registries.default_registry)},
      {"insecure_registries", texts(config.node.registries.insecure_registries)},
      {"defaults.memory_limit_mb", number<int64_t>(defaults.memory_limit_mb, kMemoryRange)},
      {"defaults.cpu_cores_limit", number<double>(defaults.cpu_cores_limit, kCpuRange)},
      {"defaults.disk_limit_mb", number<int64_t>(defaults.disk_limit_mb, kDiskRange)},
      {"defaults.pids_limit", number<int64_t>(defaults.pids_limit, kPidsRange)},
      {"defaults.ttl_running_stop", number<double>(defaults.ttl_running_stop, kTtlRange)},
      {"defaults.ttl_paused_stop", number<double>(defaults.ttl_paused_stop, kTtlRange)},
      {"defaults.network_mbps", number<double>(defaults.network_mbps, kBandwidthRange)},
      {"defaults.network_connections_per_s",
       number<int64_t>(defaults.network_connections_per_s, kConnectionRateRange)},
      {"admission.max_sandboxes", number<uint64_t>(admission.max_sandboxes, {1, 16'000})},
      {"admission.max_queued", number<uint64_t>(admission.max_queued, {0, 1'000'000})},
      {"admission.memory_reserve_mb",
       number<uint64_t>(container.memory_reserve_bytes, {0, kMemoryRange.most}, kMiB)},
      {"admission.disk_reserve_mb", number<uint64_t>(admission.disk_reserve_bytes, {0, 1e9}, kMiB)},
      {"memory.idle_s", number<double>(config.node.load.idle_s, {0, 86400})},
      {"memory.command_mb",
       number<uint64_t>(config.node.load.command_bytes, {1, kMemoryRange.most}, kMiB)},
      {"memory.hold_s", number<double>(config.node.load.hold_s, {0, 600})},
      {"memory.ksm", flag(container.merges_pages)},
      {"fair_clock.max_stall_ratio", number<double>(config.node.load.most_stall_ratio, {1, 1000})},
      {"s3.endpoint", text(config.store.endpoint)},
      {"s3.region", text(config.store.region)},
      {"s3.ca_file", text(config.store.ca_file)},
      {"cache.size_mb", number<uint64_t>(cache.size_bytes, {16, 1e9}, kMiB)},
      {"cache.patience_s", number<double>(cache.patience_ms, {0.1, 600}, 1000)},
      {"cache.fetch_kb", number<uint64_t>(cache.fetch_bytes, {16, 4096}, kKiB)},
      {"cache.prefetch", flag(cache.prefetch)},
      {"mounts.idle_s", number<double>(config.node.mounts.idle_s, kTtlRange)},
      {"mounts.max_idle", number<uint64_t>(config.node.mounts.max_idle, {0, 100'000})},
      {"history.retention_s", number<int64_t>(config.node.history.retention_s, kTtlRange)},
      {"history.max_mb", number<uint64_t>(config.node.history.max_bytes, {1, 1e9}, kMiB)},
      {"history.max_sandbox_mb",
       number<uint64_t>(config.node.history.max_sandbox_bytes, {1, 1e6}, kMiB)},
      {"history.max_file_mb", number<uint64_t>(config.node.history.max_file_bytes, {0, 1e6}, kMiB)},
      {"ports.max_connections", number<unsigned>(config.node.ports.max_connections, {0, 100'000})},
      {"ports.max_per_sandbox", number<unsigned>(config.node.ports.max_per_sandbox, {1, 1024})},
      {"ports.idle_s", number<double>(config.node.ports.idle_s, {1, kTtlRange.most})},
      {"vm.qemu", path(config.vm.qemu.program)},
      {"vm.uefi_firmware", path(config.vm.qemu.uefi_firmware)},
      {"vm.kernel", path(config.vm.kernel)},
      {"vm.accelerator", word(config.vm.accelerator, "auto kvm emulate")},
      {"vm.boot_timeout_s", number<double>(config.vm.boot_timeout_s, {1, 86400})},
      {"vm.template_mb", number<uint64_t>(config.vm.template_bytes, {0, 1e9}, kMiB)},
      {"container.cgroup_parent", text(container.cgroup_parent)},
      {"container.id_base", number<uint32_t>(container.id_base, {100'000, kLastIdBase})},
      {"container.loop_devices", flag(container.loop_devices)},
      {"container.warm_pool", number<unsigned>(container.warm_pool, {0, 256})},
  };
}

void add_cluster_keys(Keys& keys, Config& config) {
  cluster::Settings& cluster = config.cluster;
  keys.insert({
      {"cluster.etcd", texts(cluster.etcd)},
      {"cluster.advertise", text(cluster.advertise)},
      {"cluster.name", text(cluster.name)},
      {"cluster.secret_file", path(cluster.secret_file)},
      {"cluster.labels", texts(cluster.labels)},
      {"cluster.overflow", flag(cluster.overflow)},
      {"cluster.lease_s", number<int64_t>(cluster.lease_s, {2, 600})},
      {"cluster.lost_after_s", number<double>(cluster.lost_after_s, {0, 86400})},
      {"cluster.report_wait_s", number<double>(cluster.report_wait_s, {0.001, 2})},
      {"cluster.checkpoint_s", number<double>(cluster.checkpoint_s, {0, 86400})},
      {"cluster.etcd_ca_file", path(cluster.etcd_tls.ca_file)},
      {"cluster.etcd_cert_file", path(cluster.etcd_tls.cert_file)},
      {"cluster.etcd_key_file", path(cluster.etcd_tls.key_file)},
      {"tls.cert_file", path(config.tls.cert_file)},
      {"tls.key_file", path(config.tls.key_file)},
      {"tls.ca_file", path(config.tls.ca_file)},
  });
}

// A language's keys are known once the file has named it.
void add_fncall_keys(Keys& keys, FnCallPolicy& policy, const toml::table& file) {
  keys.insert({
      {"fncall.max_running", number<unsigned>(policy.max_running, {1, 4096})},
      {"fncall.max_queued", number<unsigned>(policy.max_queued, {0, 1'000'000})},
      {"fncall.max_queued_mb", number<uint64_t>(policy.max_queued_bytes, {64, 1e6}, kMiB)},
      {"fncall.max_idle", number<unsigned>(policy.max_idle, {0, 4096})},
      {"fncall.idle_s", number<double>(policy.idle_s, kTtlRange)},
      {"fncall.memory_limit_mb", number<int64_t>(policy.memory_limit_mb, kMemoryRange)},
      {"fncall.pids_limit", number<uint32_t>(policy.pids_limit, kPidsRange)},
      {"fncall.compile_memory_limit_mb",
       number<int64_t>(policy.compile_memory_limit_mb, kMemoryRange)},
      {"fncall.compile_timeout_s", number<double>(policy.compile_timeout_s, {0.001, 3600})},
      {"fncall.preload", texts(policy.preload)},
      {"fncall.cdi_dirs", texts(policy.cdi_dirs)},
      {"fncall.max_gpu_sharers", number<unsigned>(policy.max_gpu_sharers, {1, 256})},
  });
  if (const toml::table* named = file["fncall"]["languages"].as_table()) {
    for (const auto& [name, node] : *named) {
      policy.languages.try_emplace(std::string(name.str()));
    }
  }
  for (auto& [name, language] : policy.languages) {
    const std::string prefix = cat("fncall.languages.", name, ".");
    keys.insert({{prefix + "file", text(language.file)},
                 {prefix + "compile", texts(language.compile)},
                 {prefix + "artefacts", texts(language.artefacts)},
                 {prefix + "check", texts(language.check)},
                 {prefix + "run", texts(language.run)},
                 {prefix + "aliases", texts(language.aliases)}});
  }
}

// The names of the tables within one.
std::vector<std::string> tables_in(toml::node_view<const toml::node> place) {
  std::vector<std::string> names;
  if (const toml::table* named = place.as_table()) {
    for (const auto& [name, node] : *named) {
      names.emplace_back(name.str());
    }
  }
  return names;
}

void add_network_keys(Keys& keys, network::NetworkPolicy& policy, const toml::table& file) {
  keys.insert({
      {"network.allow_private", texts(policy.allow_private)},
      {"network.proxy", text(policy.proxy)},
      {"network.no_proxy", texts(policy.no_proxy)},
      {"network.ca_file", path(policy.ca_file)},
      {"network.max_connections", number<uint32_t>(policy.max_connections, {1, 10'000})},
      {"network.max_recorded_mb", number<uint64_t>(policy.max_recorded_bytes, {1, 1e9}, kMiB)},
  });
  for (const std::string& name : tables_in(file["network"]["groups"])) {
    const std::string prefix = cat("network.groups.", name, ".");
    network::Group& group = policy.groups[name];
    keys.insert({{prefix + "hosts", texts(group.hosts)}, {prefix + "mirror", text(group.mirror)}});
  }
  for (const std::string& name : tables_in(file["network"]["secrets"])) {
    const std::string prefix = cat("network.secrets.", name, ".");
    network::ConfiguredSecret& secret = policy.secrets[name];
    keys.insert({{prefix + "host", text(secret.host)},
                 {prefix + "header", text(secret.header)},
                 {prefix + "value_env", text(secret.value_env)},
                 {prefix + "value_file", path(secret.value_file)}});
  }
}

// The known keys that start with `prefix`, without it.
std::string keys_under(const Keys& keys, const std::string& prefix) {
  std::string list;
  for (const auto& [key, setter] : keys) {
    // Each language has the same keys, which would crowd out the rest.
    const bool is_deep = key.starts_with("fncall.languages.") && !prefix.starts_with("fncall.l");
    if (key.starts_with(prefix) && !is_deep) {
      list += cat(list.empty() ? "" : ", ", key.substr(prefix.size()));
    }
  }
  return list;
}

Result<> apply(const toml::table& table, const std::string& prefix, const Keys& keys,
               const std::string& origin) {
  for (const auto& [name, node] : table) {
    const std::string key = cat(prefix, name.str());
    const std::string place = cat(origin, ", line ", node.source().begin.line, ": ");
    if (const auto known = keys.find(key); known != keys.end()) {
      if (const std::string wanted = known->second(node); !wanted.empty()) {
        return fail(Code::invalid_request, place, key, " must be ", wanted);
      }
    } else if (node.is_table() && !keys_under(keys, key + ".").empty()) {
      DSEC_CHECK(apply(*node.as_table(), key + ".", keys, origin));
    } else {
      return fail(Code::invalid_request, place, "unknown key ", quote(key), "; the keys here are ",
                  keys_under(keys, prefix),
                  prefix == "network." ? ", groups.NAME, secrets.NAME" : "");
    }
  }
  return {};
}

std::string host_name() {
  char name[256] = {};
  gethostname(name, sizeof name - 1);
  return name;
}

Result<> take_flags(Config& config, const ServeOptions& options) {
  config.listen = options.listen.value_or(config.listen);
  config.node.name =
      options.node.value_or(config.node.name.empty() ? host_name() : config.node.name);
  config.log_format = options.log_format.value_or(config.log_format);
  if (config.log_format != "text" && config.log_format != "json") {
    return fail(Code::invalid_request, "--log-format must be text or json, not ",
                quote(config.log_format));
  }
  api::sandbox_fusion::Settings& fusion = config.sandbox_fusion;
  fusion.listen = options.sandbox_fusion.value_or(fusion.listen);
  fusion.image = options.sandbox_fusion_image.value_or(fusion.image);
  if ((options.sandbox_fusion || options.sandbox_fusion_image) && fusion.listen.empty()) {
    return fail(Code::invalid_request, "give --sandbox-fusion an address, such as 127.0.0.1:8080");
  }
  if (fusion.image.empty()) {
    return fail(Code::invalid_request, "--sandbox-fusion-image must be an image's name");
  }
  return {};
}

}  // namespace

Result<Config> parse_config(std::string_view text, const std::string& origin) {
  if (text.find('\0') != std::string_view::npos || !is_utf8(text)) {
    return fail(Code::invalid_request, origin, " is not UTF-8 text; save it as UTF-8");
  }
  toml::table table;
  try {
    table = toml::parse(text);
  } catch (const toml::parse_error& error) {
    return fail(Code::invalid_request, origin, ", line ", error.source().begin.line,
                ": not valid TOML: ", error.description());
  }
  Config config;
  Keys keys = keys_of(config);
  add_cluster_keys(keys, config);
  add_fncall_keys(keys, config.fncall, table);
  add_network_keys(keys, config.node.network, table);
  DSEC_CHECK(apply(table, "", keys, origin));
  const auto check_network = [&] { return network::check_policy(config.node.network); };
  if (const auto sound = check_policy(config.fncall).and_then(check_network); !sound) {
    return fail_within(sound.error(), origin);
  }
  const std::string& parent = config.container.cgroup_parent;
  if (!parent.empty() && (!parent.starts_with('/') || parent.find("..") != std::string::npos)) {
    return fail(
        Code::invalid_request, origin,
        ": container.cgroup_parent must be a cgroup's path from its root, such as /dsec.slice");
  }
  return config;
}

Result<Config> load_config(const ServeOptions& options) {
  DSEC_TRY(text, options.config ? read_file(AT_FDCWD, *options.config, 64 * kKiB) : std::string());
  DSEC_TRY(config, parse_config(text, options.config.value_or("")));
  if (const std::string& file = config.node.network.ca_file;
      !file.empty() &&
      read_file(AT_FDCWD, file).value_or("").find("BEGIN CERTIFICATE") == std::string::npos) {
    return fail(Code::invalid_request, "network.ca_file ", quote(file),
                " must be a readable file of PEM certificates");
  }
  DSEC_CHECK(take_flags(config, options));

  const std::string given = options.state_dir.value_or(config.node.state_directory);
  if (given.starts_with('~')) {
    return fail(Code::invalid_request, "state directory ", quote(given),
                ": only a shell expands \"~\"; give the whole path");
  }
  std::error_code error;
  const auto path =
      std::filesystem::weakly_canonical(std::filesystem::absolute(given, error), error);
  if (error || given.empty()) {
    return fail(Code::invalid_request, "state directory ", quote(given), ": ", error.message());
  }
  config.node.state_directory = (path / "").parent_path();
  config.container.state_directory = config.node.state_directory;
  config.vm.qemu.reclaim_idle_s = config.node.load.idle_s;
  config.vm.qemu.merges_pages = config.container.merges_pages;
  config.vm.disk_reserve_bytes = config.node.admission.disk_reserve_bytes;

  if (options.store || !config.store.location.empty()) {
    config.store.location = options.store.value_or(config.store.location);
    DSEC_TRY(address, complete_address(config.store));
    if ((address.location + '/').starts_with(config.node.state_directory + '/')) {
      return fail(Code::invalid_request, "the store ", quote(address.location),
                  " is inside the state directory; put it elsewhere");
    }
    config.node.store = std::move(address);
  }
  return std::move(config);
}

}  // namespace dsec::cli
