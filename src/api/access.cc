#include "api/access.h"

#include <algorithm>

namespace dsec::api {
namespace {

// The GETs that only describe. A route that is not named here needs more than a viewer.
constexpr std::string_view kOfViewers[] = {"/v1/sandboxes",
                                           "/v1/sandboxes/{id}",
                                           "/v1/sandboxes/{id}/audit",
                                           "/v1/sandboxes/{id}/changes",
                                           "/v1/sandboxes/{id}/checkpoints",
                                           "/v1/sandboxes/{id}/trajectory",
                                           "/v1/sandboxes/{id}/trajectory/{index}/content",
                                           "/v1/sandboxes/{id}/usage",
                                           "/v1/jobs/{job}",
                                           "/v1/jobs/{job}/audit",
                                           "/v1/jobs/{job}/rollouts",
                                           "/v1/jobs/{job}/rollouts/{key}",
                                           "/v1/jobs/{job}/trajectory",
                                           "/v1/images",
                                           "/v1/images/inspect",
                                           "/v1/recordings",
                                           "/v1/store",
                                           "/v1/usage"};

// These show or touch what all projects share, as those under /v1/nodes do.
constexpr std::string_view kOfRoot[] = {"/v1/gc", "/v1/activity", "/metrics"};

}  // namespace

Result<> check_access(const auth::Caller& caller, const Route& route) {
  const bool reads = route.method == "GET";
  if (route.path.starts_with("/v1/nodes") || std::ranges::count(kOfRoot, route.path) > 0) {
    const bool may = reads ? caller.key.project.empty() : caller.is_operator();
    return may ? ok()
               : fail(Code::forbidden, "this needs ", reads ? "a" : "an admin",
                      " key of project \"root\"");
  }
  // The directory decides on those.
  const bool is_of_directory =
      route.path.starts_with("/v1/keys") || route.path.starts_with("/v1/projects");
  if (caller.key.role >= auth::Role::runner || is_of_directory ||
      (reads && std::ranges::count(kOfViewers, route.path) > 0)) {
    return {};
  }
  return fail(Code::forbidden,
              "a viewer's key only reads descriptions and logs; this needs the role runner");
}

}  // namespace dsec::api
