#include "api/e2b/reach.h"

#include <algorithm>

#include "api/dispatch.h"
#include "api/e2b/errors.h"
#include "api/e2b/tokens.h"
#include "http/proxy.h"
#include "http/with_headers.h"
#include "node/ports.h"

namespace dsec::api::e2b {
namespace {

constexpr std::string_view kPortHeader = "E2b-Sandbox-Port";

bool is_sandbox_id(std::string_view text) {
  return text.size() == 24 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool is_marked(const Sandbox& sandbox, std::string_view word) {
  const std::string start = cat(kOwnLabel, '=');
  return std::ranges::any_of(sandbox.record.description.labels, [&](std::string_view label) {
    return label.starts_with(start) && is_among(word, label.substr(start.size()));
  });
}

// A pause by the platform is not the caller's to see.
Result<> check_running(const Sandbox& sandbox) {
  if (!sandbox.live()) {
    return Failure(sandbox.gone());
  }
  if (sandbox.paused() && sandbox.record.paused_by == Cause::caller &&
      !is_marked(sandbox, kAutoResume)) {
    return sandbox_not_found(sandbox.record.id, " among the running: it is paused; connect to it");
  }
  return {};
}

Result<SandboxPtr> in_words_of_e2b(const Call& call, Result<SandboxPtr> found) {
  return found || found.error().code != Code::not_found ? found
                                                        : sandbox_not_found(call.parameters[0], "");
}

bool has_api_key(const http::Exchange& exchange) {
  return !exchange.header(kApiKeyHeader).empty() || !exchange.header(http::kKeyHeader).empty();
}

Task<Result<>> check_port_rights(Call& call, const Sandbox& sandbox) {
  if (has_api_key(call.exchange) || !call.exchange.header(kAccessHeader).empty()) {
    DSEC_CO_CHECK(co_await check_access_token(call, sandbox.record.id));
  } else {
    auto caller = check_token(call.node, Right::traffic, sandbox.record.id,
                              call.exchange.header(kTrafficHeader));
    if (!caller) {
      co_return fail(Code::forbidden, caller.error().message);
    }
    call.caller = std::move(*caller);
  }
  co_return call.may_see(sandbox.record.job) ? ok() : sandbox_not_found(sandbox.record.id, "");
}

http::Fields without_credentials(http::Fields headers) {
  std::erase_if(headers, [](const auto& header) {
    const auto is_it = [&](std::string_view name) {
      return http::equal_ignoring_case(header.first, name);
    };
    // The last two may also be the service's own.
    return is_it(kAccessHeader) || is_it(kTrafficHeader) ||
           ((is_it(kApiKeyHeader) || is_it("Authorization")) &&
            header.second.find("e2b_") != std::string::npos);
  });
  return headers;
}

}  // namespace

std::optional<Destination> destination_of(const http::Exchange& exchange) {
  const std::string_view host = exchange.header("Host");
  const std::string_view first = host.substr(0, host.find_first_of(".:"));
  if (const size_t dash = first.find('-');
      dash != std::string_view::npos && is_sandbox_id(first.substr(dash + 1))) {
    return Destination{std::string(first.substr(dash + 1)),
                       parse_number<uint16_t>(first.substr(0, dash)).value_or(0), true};
  }
  const std::string_view id = exchange.header(kSandboxHeader);
  if (id.empty()) {
    return std::nullopt;
  }
  const std::string_view port = exchange.header(kPortHeader);
  return Destination{std::string(id),
                     port.empty() ? kEnvdPort : parse_number<uint16_t>(port).value_or(0)};
}

// Browsers and curl take every name under "localhost" for this machine.
std::string domain_for(const http::Exchange& exchange) {
  const std::string_view host = exchange.header("Host");
  for (const std::string_view loopback : {"127.0.0.1:", "[::1]:"}) {
    if (host.starts_with(loopback)) {
      return cat("localhost:", host.substr(loopback.size()));
    }
  }
  return host.empty() ? "localhost" : to_utf8(host);
}

Task<Result<>> check_api_key(Call& call) {
  const http::Exchange& exchange = call.exchange;
  const std::string_view given = exchange.header(http::kKeyHeader).empty()
                                     ? exchange.header(kApiKeyHeader)
                                     : exchange.header(http::kKeyHeader);
  const auto key = given.empty() ? bearer_key(exchange.header("Authorization")) : trim(given);
  if (!key) {
    co_return fail(Code::unauthenticated, "set E2B_API_KEY to a key; \"dsec env\" prints one");
  }
  DSEC_CO_TRY(caller, co_await call.node.directory().authenticate(
                          *key, trim(exchange.header(kProjectHeader))));
  call.api_key = *key;
  call.caller = std::move(caller);
  co_return ok();
}

Task<Result<>> check_access_token(Call& call, std::string_view sandbox_id) {
  const std::string_view token = call.exchange.header(kAccessHeader);
  if (token.empty() && has_api_key(call.exchange)) {
    DSEC_CO_CHECK(co_await check_api_key(call));
  } else {
    DSEC_CO_TRY(caller, check_token(call.node, Right::access, sandbox_id, token));
    call.caller = std::move(caller);
  }
  co_return call.caller.key.role >= auth::Role::runner
      ? ok()
      : fail(Code::forbidden, "this needs a key with the role runner");
}

Task<Result<SandboxPtr>> running_sandbox(Call& call) {
  DSEC_CO_TRY(sandbox, in_words_of_e2b(call, co_await call.sandbox()));
  DSEC_CO_CHECK(check_running(*sandbox));
  co_return sandbox;
}

Task<Result<>> pass_to_port(Call& call) {
  const Destination destination = destination_of(call.exchange).value_or(Destination());
  if (destination.port == 0) {
    co_return fail(Code::invalid_request, "the port must be a number from 1 to 65535");
  }
  DSEC_CO_TRY(sandbox,
              in_words_of_e2b(call, co_await call.node.sandboxes().find(call.parameters[0])));
  if (!is_marked(*sandbox, kPublicPorts)) {
    DSEC_CO_CHECK(co_await check_port_rights(call, *sandbox));
  }
  DSEC_CO_CHECK(check_running(*sandbox));
  http::WithHeaders exchange(call.exchange, without_credentials(call.exchange.request().headers));
  const std::string secret(call.api_key.empty() ? call.node.options().api_key : call.api_key);
  const http::ProxyRoute route{"", http::target_after(exchange.request().target, 0),
                               destination.port, secret, destination.by_host};
  DSEC_CO_TRY(service, co_await call.node.ports().connect(sandbox, destination.port));
  co_return co_await http::proxy_request(exchange, route, *service);
}

}  // namespace dsec::api::e2b
