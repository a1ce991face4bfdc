// Changing a sandbox's network rules, and the list of recordings.
#include <boost/json/value.hpp>

#include "api/v1/answers.h"
#include "api/v1/network_body.h"
#include "node/network/rule_changes.h"

namespace dsec::api::v1 {
namespace {

struct RulesBody {
  std::map<std::string, bool> rules;
  std::string step;

  Form form() {
    Field field = rules_field(rules);
    field.required = true;
    return {field, step_field(step)};
  }
};

Task<Result<>> change_rules(Call& call) {
  RulesBody body;
  const Form form = body.form();
  DSEC_CO_CHECK(co_await call.read_body(form));
  DSEC_CO_TRY(rules, translate(body.rules));
  DSEC_CO_TRY(sandbox, co_await call.sandbox());
  co_await call.node.sandboxes().check_alive(sandbox);
  const Step step = call.step(body.step);
  DSEC_CO_TRY(replayed, co_await call.node.rule_changes().change(sandbox, rules, step));
  json::object answer = view(call.node, sandbox->record);
  answer["replayed"] = replayed;
  co_return co_await call.answer(200, std::move(answer));
}

Task<Result<>> list_recordings(Call& call) {
  DSEC_CO_TRY(recordings, co_await call.node.networks().recordings());
  json::object answer;
  json::array& list = answer["recordings"].emplace_array();
  for (const network::RecordingSummary& recording : recordings) {
    const std::string_view name = auth::shown_recording(recording.name);
    if (auth::scope_recording(call.caller.project, name) != recording.name) {
      continue;
    }
    json::object& entry = list.emplace_back(nullptr).emplace_object();
    entry["name"] = name;
    entry["responses"] = recording.responses;
    entry["size_bytes"] = recording.size_bytes;
  }
  co_return co_await call.answer(200, std::move(answer));
}

Task<Result<>> remove_recording(Call& call) {
  DSEC_CO_TRY(name, auth::scope_recording(call.caller.project, call.parameters.at(0)));
  DSEC_CO_CHECK(co_await call.node.networks().remove_recording(name));
  co_return co_await call.answer_empty();
}

constexpr Route kNetworkRoutes[] = {
    {"PUT", "/v1/sandboxes/{id}/network", change_rules, "Replace a sandbox's network rules", 200,
     "ChangedSandbox", form_of<RulesBody>},
    {"GET", "/v1/recordings", list_recordings, "List recordings", 200, "Recordings"},
    {"DELETE", "/v1/recordings/{name}", remove_recording, "Delete a recording"},
};

}  // namespace

std::span<const Route> network_routes() { return kNetworkRoutes; }

}  // namespace dsec::api::v1
