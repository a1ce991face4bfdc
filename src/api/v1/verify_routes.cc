// The sealed verifier.
#include <boost/json/value.hpp>

#include "api/v1/answers.h"
#include "api/v1/verify_body.h"
#include "base/crypto.h"
#include "node/verify/verifiers.h"

namespace dsec::api::v1 {

Form VerifyBody::form() {
  constexpr Range kPaths{0, 256 * kKiB};
  Form all = {
      {"base", &request.base, "A snapshot from after set-up. Default: the root at create.",
       kImageName},
      {"keep", &request.keep, "Paths taken as the agent left them.", kPaths, kRequired},
      {"restore", &request.restore, "Globs put back as the base has them.", kPaths},
      {"layers", &request.layers, "Hidden layers, in order.", {0, 64 * kKiB}},
      {"files", &files, "Hidden files: text by path.", {0, 16 * kMiB}},
      {"collect", &request.collect, "Files to return whole.", kPaths},
      {"join_network", &request.join_network, "Share the agent's network, to test a service."},
      {"wait_s", &wait_s, "How long to wait for room.", {0, 86400}},
  };
  std::ranges::move(CommandBody::form(), std::back_inserter(all));
  std::erase_if(all, [](const Field& field) { return field.name == "shell"; });
  return all;
}

Result<VerifyRequest> translate(VerifyBody& body) {
  DSEC_TRY(run, translate(static_cast<CommandBody&>(body)));
  body.request.run = std::move(run);
  for (auto& [path, text] : body.files) {
    body.request.files.push_back({path, std::move(text)});
  }
  return std::move(body.request);
}

json::object fields_of(const VerifyRequest& request) {
  json::object files;
  for (const auto& [path, content] : request.files) {
    files[path] = text(content);
  }
  return {{"base", text(request.base)},          {"restore", list_of(request.restore)},
          {"layers", list_of(request.layers)},   {"files", std::move(files)},
          {"collect", list_of(request.collect)}, {"join_network", request.join_network}};
}

json::object to_json(const Stepped<Verified>& result) {
  const Verified& verified = result.value;
  json::object answer =
      to_json(Stepped<protocol::Finished>{verified.finished, result.index, result.replayed});
  json::object collected;
  json::object exact;
  json::object uncollected;
  for (const auto& [path, content] : verified.collected) {
    collected[path] = text(content);
    if (!is_utf8(content)) {
      exact[path] = to_base64(content);
    }
  }
  for (const auto& [path, reason] : verified.uncollected) {
    uncollected[path] = text(reason);
  }
  answer["dropped"] = list_of(verified.dropped);
  answer["dropped_truncated"] = verified.dropped_truncated;
  answer["collected"] = std::move(collected);
  answer["collected_base64"] = std::move(exact);
  answer["uncollected"] = std::move(uncollected);
  answer["base_digest"] = text(verified.base_digest);
  return answer;
}

namespace {

Task<Result<>> verify_sandbox(Call& call) {
  DSEC_CO_TRY(sandbox, co_await call.sandbox());
  VerifyBody body;
  const Form form = body.form();
  DSEC_CO_CHECK(co_await call.read_body(form));
  DSEC_CO_TRY(request, translate(body));
  const Step step = call.step(body.step);
  const Deadline deadline = after(from_seconds(body.wait_s));
  DSEC_CO_TRY(result, co_await call.node.verifiers().verify(sandbox, request, step, deadline));
  co_return co_await call.answer(200, to_json(result));
}

constexpr Route kVerifyRoutes[] = {
    {"POST", "/v1/sandboxes/{id}/verify", verify_sandbox,
     "Run tests on the kept part of a sandbox's work", 200, "Verified", form_of<VerifyBody>},
};

}  // namespace

std::span<const Route> verify_routes() { return kVerifyRoutes; }

}  // namespace dsec::api::v1
