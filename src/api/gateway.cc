#include "api/gateway.h"

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include "api/dispatch.h"
#include "api/json_text.h"
#include "base/crypto.h"

namespace dsec::api {
namespace {

constexpr std::string_view kModelPaths[] = {"/chat/completions", "/completions"};
constexpr std::string_view kSandboxParts[] = {"commands", "processes", "files", "folders", "memos"};

bool is_allowed(const http::Exchange& exchange, const Rollout& rollout) {
  const std::vector<std::string>& path = exchange.segments();
  if (path.size() < 3 || path[0] != "v1" || path[1] != "sandboxes" ||
      path[2] != rollout.sandbox->record.id) {
    return false;
  }
  return path.size() == 3 ? exchange.method() == "GET"
                          : std::ranges::count(kSandboxParts, path[3]) > 0;
}

// Both are known to be objects.
std::string with_fields(const std::string& body, const std::string& extra) {
  json::parse_options options;
  options.max_depth = kDeepestJsonText;
  json::value merged = json::parse(body, {}, options);
  const json::value more = json::parse(extra, {}, options);
  for (const auto& [name, value] : more.as_object()) {
    merged.as_object()[name] = value;
  }
  return json::serialize(merged);
}

// The key, the path and often the model's name are the trainer's.
bool is_fault_of_endpoint(unsigned status) {
  return status >= 500 || status == 401 || status == 403 || status == 404;
}

// A program that hangs up makes a write fail, and must not make its own rollout void by that.
bool is_fault_of_connection(const Error& error, http::Exchange& exchange) {
  constexpr int kOfSockets[] = {EPIPE, ECONNRESET, ECONNABORTED, ENOTCONN, ETIMEDOUT, ECANCELED};
  return exchange.client_gone() || std::ranges::count(kOfSockets, error.os_error) > 0;
}

Task<Result<>> call_model(Call& call, RolloutPtr rollout, std::string_view path) {
  const Step step{std::string(call.exchange.header("Idempotency-Key"))};
  if (step.name.size() > 256) {
    co_return fail(Code::invalid_request, "the header Idempotency-Key may be 256 bytes long");
  }
  DSEC_CO_TRY(body, co_await call.exchange.read_all(kLargestBody));
  if (!is_json_object(body)) {
    co_return fail(Code::invalid_request, "the body must be a JSON object");
  }
  const ModelRequest request{std::string(path), std::move(body)};
  const ModelCalls::Extend extend = with_fields;
  const Abandoned abandoned = [&] { return call.exchange.client_gone(); };
  ModelCalls& calls = call.node.model_calls();
  // OpenAI's clients count their attempts in this header.
  const bool is_retry =
      parse_number<unsigned>(call.exchange.header("X-Stainless-Retry-Count")) > 0U;
  const auto reply = co_await calls.call(rollout, request, step, is_retry, extend, abandoned);
  if (reply && is_fault_of_endpoint(reply->value.status)) {
    rollout->disturbance.note(cat("the model answered ", reply->value.status));
  }
  spawn(calls.resume_pair(rollout));
  if (!reply) {
    co_return Failure(reply.error());
  }
  const ModelReply& answer = reply->value;
  http::Head head =
      head_of(answer.status, answer.is_stream ? "text/event-stream" : kJson, reply->replayed);
  head.headers.emplace_back("Dsec-Policy-Version", answer.policy_version);
  co_return co_await call.exchange.respond(head, answer.body);
}

Task<Result<>> route(Call& call, RolloutPtr rollout) {
  DSEC_CO_TRY(key, bearer_key(call.exchange.header("Authorization")));
  if (!same_secret(key, rollout->worker_key)) {
    co_return fail(Code::unauthenticated,
                   "the API key is not this worker's; it is in DSEC_API_KEY");
  }
  call.caller.key.role = auth::Role::runner;
  call.caller.project = call.caller.key.project = auth::project_of(rollout->record.job);
  for (const std::string_view path : kModelPaths) {
    if (call.exchange.method() == "POST" && is_at(call.exchange, cat("/v1", path))) {
      co_return co_await call_model(call, rollout, path);
    }
  }
  if (!is_allowed(call.exchange, *rollout)) {
    co_return fail(Code::forbidden, "a worker's key reaches only its model, and the commands, ",
                   "processes, files, folders and memos of sandbox ", rollout->sandbox->record.id);
  }
  co_return co_await dispatch(call);
}

Task<Result<>> handle(Node& node, RolloutPtr rollout, http::Exchange& exchange) {
  Call call{.node = node, .exchange = exchange, .is_of_worker = true};
  const auto handled = co_await route(call, rollout);
  const std::optional<Error> error = handled ? call.reported : handled.error();
  if (!error) {
    rollout->disturbance.note_success(Clock::now());
  }
  rollout->disturbance.note_pauses(rollout->worker->stood_still());
  if (error && traits(error->code).platform_fault && !is_fault_of_connection(*error, exchange)) {
    co_await node.hosting().report(rollout, *error);
  }
  co_return handled;
}

}  // namespace

std::shared_ptr<void> open_gateway(Node& node, Fd listener, RolloutPtr rollout) {
  // A paused program may stand still for long, in the middle of anything.
  constexpr Duration kPatience = 30 * 24h;
  const http::Limits limits{kPatience, kPatience, kPatience, kPatience, 1s, 64};
  std::shared_ptr<http::Server> server = http::Server::adopt(std::move(listener), limits);
  const auto handler = [&node, rollout = std::move(rollout)](http::Exchange& exchange) {
    return handle(node, rollout, exchange);
  };
  spawn(server->serve({handler, render_error}));
  return server;
}

}  // namespace dsec::api
