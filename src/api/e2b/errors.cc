#include "api/e2b/errors.h"

#include <boost/json/serialize.hpp>

#include "api/e2b/envd/envelopes.h"
#include "api/v1/json_values.h"

namespace dsec::api::e2b {
namespace {

constexpr std::string_view kNotFoundWords = "was not found";
constexpr std::string_view kFaultWords = "platform fault";

unsigned status_for(const Error& error, Face face) {
  const bool is_control = face == Face::control;
  switch (error.code) {
    case Code::sandbox_stopped:
      return is_control ? 404 : 502;
    case Code::sandbox_lost:
      return face == Face::health ? 502 : 500;
    case Code::port_closed:
    case Code::port_failed:
      return 502;
    case Code::disk_limit_exceeded:
      return 507;
    default:
      return traits(error.code).http_status;
  }
}

std::string_view rpc_code_for(const Error& error) {
  if (error.code == Code::name_exists) {
    return "already_exists";
  }
  // Only a sandbox that has ended is "unavailable": the JavaScript SDK drops that one's message.
  constexpr std::pair<unsigned, std::string_view> kByStatus[] = {
      {400, "invalid_argument"},    {401, "unauthenticated"},  {403, "permission_denied"},
      {404, "not_found"},           {405, "unimplemented"},    {408, "deadline_exceeded"},
      {409, "failed_precondition"}, {413, "invalid_argument"}, {429, "resource_exhausted"},
      {501, "unimplemented"},       {502, "unavailable"},      {507, "failed_precondition"},
  };
  const unsigned status = status_for(error, Face::rpc);
  const auto* found = std::ranges::find(kByStatus, status, [](auto entry) { return entry.first; });
  return found != std::end(kByStatus) ? found->second : "internal";
}

json::value message_for(const Error& error) {
  const CodeTraits& kind = traits(error.code);
  if (kind.platform_fault && error.code != Code::unsupported) {
    return v1::text(cat(kFaultWords, " (", kind.name, "): ", error.message));
  }
  // It may quote a name that the sandbox chose.
  std::string message = error.message;
  for (size_t at = 0; (at = message.find(kFaultWords, at)) != std::string::npos;) {
    message[at + kFaultWords.find(' ')] = '_';
  }
  const bool lacks_words = error.code == Code::sandbox_stopped &&
                           error.message.find(kNotFoundWords) == std::string::npos;
  return v1::text(cat(lacks_words ? cat("the sandbox ", kNotFoundWords, ": ") : "", message));
}

}  // namespace

Failure sandbox_not_found(std::string_view id, std::string_view reason) {
  return fail(Code::sandbox_stopped, "sandbox ", quote(id), ' ', kNotFoundWords, reason);
}

json::object rpc_error(const Error& error) {
  return {{"code", rpc_code_for(error)}, {"message", message_for(error)}};
}

json::object plain_error(const Error& error, Face face) {
  return {{"code", status_for(error, face)}, {"message", message_for(error)}};
}

std::pair<http::Head, std::string> render_for(Face face, const Error& error) {
  if (face == Face::stream) {
    return {{200, std::string(kStreamType)},
            envelope(json::serialize(json::object{{"error", rpc_error(error)}}), true)};
  }
  // Without this header the SDKs would repeat any request that got a 502 or a 503.
  const bool may_repeat = traits(error.code).retryable && error.executed == Executed::no;
  http::Head head{status_for(error, face),
                  std::string(kJson),
                  {{"Should-Retry", may_repeat ? "true" : "false"}}};
  return {head, json::serialize(face == Face::rpc ? rpc_error(error) : plain_error(error, face))};
}

}  // namespace dsec::api::e2b
