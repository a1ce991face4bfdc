// Which sandbox and port a request is for, and whether E2B would let it through.
#pragma once

#include "api/route.h"

namespace dsec::api::e2b {

constexpr uint16_t kEnvdPort = 49983;
constexpr std::string_view kApiKeyHeader = "X-API-Key";

// A sandbox that was made through this API has the label, with some of these words as its value.
constexpr std::string_view kOwnLabel = "dsec.e2b";
constexpr std::string_view kPublicPorts = "public_ports";
constexpr std::string_view kAutoResume = "auto_resume";

struct Destination {
  std::string sandbox_id;
  uint16_t port = kEnvdPort;
  bool by_host = false;
};

// From a host such as 8000-ID.example.com, or else from E2B's headers.
std::optional<Destination> destination_of(const http::Exchange& exchange);

// What goes behind PORT-ID in such a host, for the caller of this request.
std::string domain_for(const http::Exchange& exchange);

// Each fills in the call's caller.
Task<Result<>> check_api_key(Call& call);
Task<Result<>> check_access_token(Call& call, std::string_view sandbox_id);

// The one that the first parameter names, if it runs or may be resumed for this.
Task<Result<SandboxPtr>> running_sandbox(Call& call);

Task<Result<>> pass_to_port(Call& call);

}  // namespace dsec::api::e2b
