#include "base/error.h"

#include <iterator>

namespace dsec {
namespace {

constexpr bool kCaller = false;
constexpr bool kPlatform = true;
constexpr bool kFinal = false;
constexpr bool kRetryable = true;

constexpr CodeTraits kTraits[] = {
    {"internal", 500, kPlatform, kFinal},
    {"invalid_request", 400, kCaller, kFinal},
    {"unauthenticated", 401, kCaller, kFinal},
    {"forbidden", 403, kCaller, kFinal},
    {"not_found", 404, kCaller, kFinal},
    {"image_not_found", 404, kCaller, kFinal},
    {"method_not_allowed", 405, kCaller, kFinal},
    {"request_timeout", 408, kCaller, kRetryable},
    {"step_diverged", 409, kCaller, kFinal},
    {"step_interrupted", 409, kPlatform, kFinal},
    {"key_conflict", 409, kCaller, kFinal},
    {"name_exists", 409, kCaller, kFinal},
    {"transfer_interrupted", 409, kCaller, kFinal},
    {"sandbox_stopped", 410, kCaller, kFinal},
    {"sandbox_lost", 410, kPlatform, kFinal},
    {"too_large", 413, kCaller, kFinal},
    {"disk_limit_exceeded", 413, kCaller, kFinal},
    {"quota_exceeded", 429, kCaller, kRetryable},
    {"no_capacity", 503, kPlatform, kRetryable},
    {"image_importing", 503, kPlatform, kRetryable},
    {"store_unavailable", 503, kPlatform, kRetryable},
    {"unsupported", 501, kPlatform, kFinal},
    {"node_exhausted", 500, kPlatform, kFinal},
    {"superseded", 409, kCaller, kFinal},
    {"log_damaged", 500, kPlatform, kFinal},
    {"network_unavailable", 503, kPlatform, kRetryable},
    {"port_closed", 409, kCaller, kFinal},
    {"port_failed", 409, kCaller, kFinal},
    {"stalled", 503, kPlatform, kRetryable},
    {"node_unavailable", 503, kPlatform, kRetryable},
};
static_assert(std::size(kTraits) == static_cast<size_t>(Code::node_unavailable) + 1);

}  // namespace

std::span<const CodeTraits> all_codes() { return kTraits; }

const CodeTraits& traits(Code code) {
  const auto index = static_cast<size_t>(code);
  return kTraits[index < std::size(kTraits) ? index : 0];
}

std::optional<Code> code_named(std::string_view name) {
  for (size_t index = 0; index < std::size(kTraits); ++index) {
    if (kTraits[index].name == name) {
      return static_cast<Code>(index);
    }
  }
  return std::nullopt;
}

std::string_view name_of(Executed executed) {
  switch (executed) {
    case Executed::no:
      return "no";
    case Executed::yes:
      return "yes";
    case Executed::unknown:
      break;
  }
  return "unknown";
}

}  // namespace dsec
