// Tokens that stand for one key's right to one sandbox. Any node can check one, and it ends with
// its key.
#pragma once

#include "api/route.h"

namespace dsec::api::e2b {

constexpr std::string_view kSandboxHeader = "E2b-Sandbox-Id";
constexpr std::string_view kAccessHeader = "X-Access-Token";
constexpr std::string_view kTrafficHeader = "E2b-Traffic-Access-Token";

enum class Right { access, traffic };

std::string issue_token(const Call& call, Right right, const std::string& sandbox_id);
Result<auth::Caller> check_token(Node& node, Right right, std::string_view sandbox_id,
                                 std::string_view token);

// A signed URL names no sandbox, so it is tried against the access tokens that this node has lately
// issued or seen. Gives the headers that it stands for.
Task<Result<http::Fields>> headers_for_signature(const http::Exchange& exchange);

}  // namespace dsec::api::e2b
