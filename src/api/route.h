// A route: its handler, and what the OpenAPI document says of it.
#pragma once

#include "api/form.h"
#include "cluster/errand.h"
#include "http/server.h"

namespace dsec::cluster {
class Cluster;
struct Settings;
}  // namespace dsec::cluster

namespace dsec::api {

// One request, on its way through a handler.
struct Call {
  Node& node;
  http::Exchange& exchange;
  std::vector<std::string> parameters;  // The path's {parts}, in order.

  uint64_t epoch = 0;             // From the header Dsec-Epoch.
  std::optional<Error> reported;  // An error that went out as a stream's last line.
  bool is_of_worker = false;      // A hosted program's, whose steps are a rollout's too.

  auth::Caller caller;
  std::string_view api_key;
  const cluster::Settings* settings = nullptr;
  cluster::Cluster* cluster = nullptr;    // Null on one machine.
  std::optional<cluster::Errand> errand;  // If a node of the cluster has sent it.

  // A job's name within the caller's project.
  std::string job(std::string_view name) const { return auth::scope_job(caller.project, name); }
  bool may_see(std::string_view job) const {
    return auth::is_within(auth::split_job(job).project, caller.project);
  }
  // What a sandbox's log must not show, besides the server's own key.
  std::string secret() const { return caller.key.id.empty() ? "" : std::string(api_key); }

  // The sandbox that the first parameter names, unless the caller has been superseded.
  Task<Result<SandboxPtr>> sandbox();
  // A job's logs and audits leave such a one out, or they would have its steps twice.
  Task<Result<bool>> has_successor(const Record& record) const;
  Step step(const std::string& name) const {
    return {name, epoch, epoch != 0 || (is_of_worker && !name.empty())};
  }

  Task<Result<>> read_body(const Form& form);
  Result<> read_query(const Form& form) const { return fill_from_query(form, exchange.query()); }

  Task<Result<>> answer(unsigned status, json::object body);
  Task<Result<>> answer_empty(bool replayed = false);

  // JSON Lines. The last line ends the answer.
  Task<Result<>> begin_lines();
  Task<Result<>> send_line(json::object line);
  Task<Result<>> send_last_line(json::object line);
};

http::Head head_of(unsigned status, std::string_view content_type, bool replayed);

constexpr std::string_view kJson = "application/json";
constexpr std::string_view kJsonLines = "application/x-ndjson";
constexpr std::string_view kOctets = "application/octet-stream";
constexpr std::string_view kTar = "application/x-tar";

// Hands a blank request's form to a function.
using FormSource = void (*)(const std::function<void(const Form&)>&);

template <class Request>
void form_of(const std::function<void(const Form&)>& use) {
  Request request;
  use(request.form());
}

// For a route that passes requests on. Its last {part} is the rest of the path, and its query is
// not read.
constexpr std::string_view kAnyMethod = "*";

constexpr std::string_view kProjectHeader = "Dsec-Project";

struct Route {
  std::string_view method;
  std::string_view path;
  Task<Result<>> (*handle)(Call&);
  std::string_view summary;
  unsigned status = 204;
  std::string_view answer;  // A schema's name, or a media type.
  FormSource body = nullptr;
  FormSource query = nullptr;
  std::string_view raw_body;  // A media type.
};

}  // namespace dsec::api
