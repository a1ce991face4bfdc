#include "cli/cluster_config.h"

#include "cli/credentials.h"
#include "http/address.h"
#include "os/file.h"
#include "store/keys.h"

namespace dsec::cli {
namespace {

Result<> check_pair(const http::TlsFiles& files, std::string_view prefix) {
  if (files.cert_file.empty() != files.key_file.empty()) {
    return fail(Code::invalid_request, "give both ", prefix, "cert_file and ", prefix,
                "key_file, or neither");
  }
  return {};
}

Result<> check_labels(std::vector<std::string>& labels) {
  std::ranges::sort(labels);
  for (const std::string& label : labels) {
    if (label.find('=') == std::string::npos || label.starts_with('=') || label.size() > 256 ||
        labels.size() > 64) {
      return fail(Code::invalid_request,
                  "cluster.labels takes up to 64 of NAME=VALUE, each of up to 256 bytes; not ",
                  quote(label));
    }
  }
  return {};
}

Result<> read_secret(cluster::Settings& cluster) {
  const auto text = cluster.secret_file.empty()
                        ? environment_value("DSEC_CLUSTER_SECRET")
                        : read_file(AT_FDCWD, cluster.secret_file, 64 * kKiB);
  unsetenv("DSEC_CLUSTER_SECRET");  // No program that the server starts needs it.
  if (!text) {
    return fail_within(text.error(), "cluster.secret_file");
  }
  cluster.secret = trim(*text);
  const bool is_given = !cluster.secret_file.empty() || !text->empty();
  if (is_given && (cluster.secret.size() < 16 || cluster.secret.size() > 4096)) {
    return fail(
        Code::invalid_request,
        "the cluster's secret must have 16 to 4096 bytes; \"openssl rand -hex 32\" makes one");
  }
  return {};
}

}  // namespace

Result<> complete_cluster_config(Config& config, const ServeOptions& options) {
  cluster::Settings& cluster = config.cluster;
  if (options.etcd) {
    cluster.etcd.clear();
    for (const std::string_view url : split(*options.etcd, ',')) {
      cluster.etcd.emplace_back(trim(url));
    }
  }
  cluster.advertise = options.advertise.value_or(cluster.advertise);
  cluster.has_vms = access(config.vm.qemu.program.c_str(), X_OK) == 0;
  config.node.is_in_cluster = !cluster.etcd.empty();
  DSEC_CHECK(check_pair(config.tls, "tls."));
  DSEC_CHECK(check_pair(cluster.etcd_tls, "cluster.etcd_"));
  DSEC_CHECK(check_labels(cluster.labels));
  if (cluster.etcd.empty()) {
    return {};
  }
  for (const std::string& url : cluster.etcd) {
    if (const auto origin = http::parse_origin(url); !origin) {
      return fail(Code::invalid_request, "--etcd takes URLs such as http://10.0.0.1:2379, not ",
                  quote(url));
    }
  }
  if (!config.node.store) {
    return fail(Code::invalid_request,
                "--etcd needs --store, a folder or bucket that all nodes share");
  }
  for (const auto& [what, name] : {std::pair("cluster.name", cluster.name),
                                   std::pair("in a cluster, a node's name", config.node.name)}) {
    if (name.size() > 253 || !store::is_key_part(name)) {
      return fail(Code::invalid_request, what,
                  " has up to 253 letters, digits, dots, dashes and underscores; not ",
                  quote(name));
    }
  }
  return read_secret(cluster);
}

Result<std::string> advertised_url(const Config& config, const std::string& url) {
  std::string advertised = config.cluster.advertise;
  if (advertised.empty()) {
    DSEC_TRY(listen, http::parse_host_port(config.listen));
    char host[256] = {};
    gethostname(host, sizeof host - 1);
    const bool is_everywhere = listen.host == "0.0.0.0" || listen.host == "::";
    const std::string name =
        is_everywhere ? host : config.listen.substr(0, config.listen.rfind(':'));
    advertised = cat(url.substr(0, url.find('/')), "//", name, url.substr(url.rfind(':')));
  }
  if (const auto origin = http::parse_origin(advertised); !origin) {
    return fail_within(origin.error(), "--advertise");
  }
  advertised.erase(advertised.find_last_not_of('/') + 1);
  return advertised;
}

}  // namespace dsec::cli
