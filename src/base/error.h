// The one error type: what failed, whose fault it is, and whether the work ran.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace dsec {

// The values cross the agent protocol and are stored, so new codes go at the end.
enum class Code : uint8_t {
  internal,
  invalid_request,
  unauthenticated,
  forbidden,
  not_found,
  image_not_found,
  method_not_allowed,
  request_timeout,
  step_diverged,
  step_interrupted,
  key_conflict,
  name_exists,
  transfer_interrupted,
  sandbox_stopped,
  sandbox_lost,
  too_large,
  disk_limit_exceeded,
  quota_exceeded,
  no_capacity,
  image_importing,
  store_unavailable,
  unsupported,
  node_exhausted,
  superseded,
  log_damaged,
  network_unavailable,
  port_closed,
  port_failed,
  stalled,
  node_unavailable,
};

enum class Executed : uint8_t { no, yes, unknown };

struct CodeTraits {
  std::string_view name;
  unsigned http_status;
  bool platform_fault;
  bool retryable;
};

struct Error {
  Code code = Code::internal;
  std::string message;
  Executed executed = Executed::no;
  int os_error = 0;  // The errno behind it, if any.
};

// Indexed by Code.
std::span<const CodeTraits> all_codes();
const CodeTraits& traits(Code code);
std::optional<Code> code_named(std::string_view name);
std::string_view name_of(Executed executed);

}  // namespace dsec
