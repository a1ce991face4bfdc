#include "cli/replay/replica.h"

#include "cli/interrupts.h"
#include "cli/replay/verdict.h"

namespace dsec::cli {

Call Replica::to(std::string method, const std::vector<std::string>& route) const {
  Call call{std::move(method), {"sandboxes", id_}};
  call.path.insert(call.path.end(), route.begin(), route.end());
  return call;
}

Result<std::optional<Error>> Replica::open(const Call& call) {
  const Deadline give_up = after(call.retry_for);
  auto opened = api_.open(call);
  // As a server answers while it is stopping.
  while (!opened && opened.error().code == Code::no_capacity && !call.write_body &&
         Clock::now() < give_up) {
    DSEC_CHECK(pause_for(200ms, api_.interrupt()));
    opened = api_.open(call);
  }
  if (opened) {
    return std::nullopt;
  }
  const Error& error = opened.error();
  if (is_connection_failure(error) || was_interrupted(error) || traits(error.code).platform_fault) {
    return Failure(error);
  }
  // The sandbox itself may be what is not found, or have been deleted by someone else.
  DSEC_TRY(sandbox, api_.call(to("GET", {})));
  const std::string reason = text_at(sandbox, "stop_reason");
  const bool stopped_itself =
      error.code == Code::sandbox_stopped &&
      (reason == "disk_limit" || reason == "guest_halted" || reason == "guest_unresponsive");
  if (stopped_itself || is_doing_of_sandbox(error.code)) {
    return std::optional(error);
  }
  return Failure(error);
}

Result<Reply> Replica::send(const Call& call) {
  DSEC_TRY(refusal, open(call));
  if (refusal) {
    return Reply{std::move(refusal)};
  }
  DSEC_TRY(answer, api_.read_answer());
  return Reply{.answer = std::move(answer)};
}

Result<Reply> Replica::post(const std::vector<std::string>& route, json::object body,
                            Duration patience) {
  Call call = to("POST", route);
  body["step"] = unique_name();
  call.json = std::move(body);
  call.patience = patience;
  return send(call);
}

}  // namespace dsec::cli
