// A sandbox as /v1 gives it, in E2B's forms.
#pragma once

#include "api/e2b/routes.h"

namespace dsec::api::e2b {

// The one that the first parameter names, unless it has ended.
Task<Result<json::object>> live_sandbox(const Call& call);

// From RFC 3339.
std::optional<int64_t> unix_millis_of(const std::string& time);

// What a client needs to use it.
json::object access_view(const Call& call, const json::object& sandbox);
json::object listed_view(const json::object& sandbox);
json::object detailed_view(const Call& call, const json::object& sandbox);

}  // namespace dsec::api::e2b
