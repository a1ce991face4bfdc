// The routes under /v1.
#pragma once

#include <algorithm>

#include "api/route.h"

namespace dsec::api::v1 {

std::span<const Route> sandbox_routes();
std::span<const Route> command_routes();
std::span<const Route> process_routes();
std::span<const Route> file_routes();
std::span<const Route> image_routes();
std::span<const Route> store_routes();
std::span<const Route> trajectory_routes();
std::span<const Route> fork_routes();
std::span<const Route> verify_routes();
std::span<const Route> device_routes();
std::span<const Route> network_routes();
std::span<const Route> port_routes();
std::span<const Route> usage_routes();
std::span<const Route> job_routes();
std::span<const Route> hosted_routes();
std::span<const Route> fncall_routes();
std::span<const Route> audit_routes();
std::span<const Route> project_routes();
std::span<const Route> key_routes();
std::span<const Route> node_routes();
std::span<const Route> monitor_routes();

inline const std::vector<Route>& routes() {
  static const std::vector<Route> all = [] {
    std::vector<Route> joined;
    for (const auto group :
         {command_routes(),    fncall_routes(), sandbox_routes(), process_routes(), file_routes(),
          trajectory_routes(), fork_routes(),   device_routes(),  port_routes(),    job_routes(),
          hosted_routes(),     image_routes(),  store_routes(),   audit_routes(),   verify_routes(),
          network_routes(),    usage_routes(),  project_routes(), key_routes(),     node_routes(),
          monitor_routes()}) {
      joined.insert(joined.end(), group.begin(), group.end());
    }
    return joined;
  }();
  return all;
}

constexpr Range kName{1, 256};
constexpr Range kImageName{1, 512};
constexpr Range kPath{1, 4095};
constexpr Range kEnvSize{0, 64 * kKiB};

inline Field step_field(std::string& step) {
  return {"step", &step, "Makes the request safe to send again.", kName};
}

inline Field node_labels_field(std::map<std::string, std::string>& labels) {
  return {"node_labels", &labels, "In a cluster, its node must have them all.", {0, 4 * kKiB}};
}

// A query or a path may hold any bytes.
Result<> check_job_name(std::string_view name);
// The job that the first parameter names, within the caller's project.
Result<std::string> job_of(const Call& call);

// What a cluster must know of a request before it has chosen its node.
Result<cluster::Order> order_of_create(const Call& call, std::string_view body);
Result<cluster::Order> order_of_fncall(const Call& call, std::string_view body);
Result<cluster::Order> order_of_batch(const Call& call, std::string_view body);
Result<cluster::Order> order_of_submission(const Call& call, std::string_view body);
Result<Duration> wait_of_collect(const Call& call);

// Sends a file's or a folder's content as the answer.
PieceSink content_sink(Call& call, bool is_folder);

// NAME=VALUE, sorted.
inline std::vector<std::string> as_entries(const std::map<std::string, std::string>& pairs) {
  std::vector<std::string> entries;
  entries.reserve(pairs.size());
  for (const auto& [name, value] : pairs) {
    entries.push_back(cat(name, "=", value));
  }
  std::sort(entries.begin(), entries.end());
  return entries;
}

}  // namespace dsec::api::v1
