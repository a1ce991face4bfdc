// Forks, checkpoints and rollbacks.
#include <boost/json/value.hpp>

#include "api/v1/answers.h"
#include "api/v1/routes.h"

namespace dsec::api::v1 {
namespace {

json::object with_carried(const Sandbox& sandbox, json::object answer, bool replayed) {
  const bool is_vm = sandbox.record.description.shape.kind != BackendKind::container;
  answer["carried"] = is_vm ? "memory" : "files";
  answer["replayed"] = replayed;
  return answer;
}

// Reads the body, and gives the sandbox.
Task<Result<SandboxPtr>> begin(Call& call, Form form) {
  DSEC_CO_CHECK(co_await call.read_body(form));
  DSEC_CO_TRY(sandbox, co_await call.sandbox());
  co_await call.node.sandboxes().check_alive(sandbox);
  co_return sandbox;
}

struct ForkBody {
  int64_t count = 1;
  std::string checkpoint;
  double wait_s = 120;
  std::string step;

  Form form() {
    return {
        {"count", &count, "How many copies.", {1, 256}},
        {"checkpoint", &checkpoint, "Copy it as it was then.", kName},
        {"wait_s", &wait_s, "How long to wait for room.", {0, 86400}},
        step_field(step),
    };
  }
};

Task<Result<>> fork(Call& call) {
  ForkBody body;
  DSEC_CO_TRY(sandbox, co_await begin(call, body.form()));
  const ForkRequest request{static_cast<uint64_t>(body.count), body.checkpoint};
  const Step step = call.step(body.step);
  const Deadline deadline = after(from_seconds(body.wait_s));
  DSEC_CO_TRY(forked, co_await call.node.forks().fork(sandbox, request, step, deadline));
  json::object answer;
  json::array& forks = answer["sandboxes"].emplace_array();
  for (const std::string& id : forked.value.ids) {
    if (!id.ends_with(id_suffix_of(call.node.options().name))) {
      co_return fail(Code::sandbox_lost,
                     "the forks of that step stayed on the node that this sandbox has moved from");
    }
    DSEC_CO_TRY(fork, co_await call.node.sandboxes().find(id));
    forks.push_back(view(call.node, fork->record));
  }
  co_return co_await call.answer(201, with_carried(*sandbox, std::move(answer), forked.replayed));
}

struct CheckpointBody {
  std::string name;
  std::string step;

  Form form() {
    return {{"name", &name, "For this sandbox alone.", kName, kRequired}, step_field(step)};
  }
};

Task<Result<>> checkpoint(Call& call) {
  CheckpointBody body;
  DSEC_CO_TRY(sandbox, co_await begin(call, body.form()));
  const Step step = call.step(body.step);
  DSEC_CO_TRY(kept, co_await call.node.forks().checkpoint(sandbox, body.name, step));
  const Checkpoint made{body.name, kept.index, kept.value.size_bytes};
  co_return co_await call.answer(201, with_carried(*sandbox, to_json(made), kept.replayed));
}

Task<Result<>> list_checkpoints(Call& call) {
  DSEC_CO_TRY(sandbox, co_await call.sandbox());
  json::object answer;
  json::array& listed = answer["checkpoints"].emplace_array();
  for (const Checkpoint& kept : sandbox->checkpoints) {
    listed.push_back(to_json(kept));
  }
  co_return co_await call.answer(200, std::move(answer));
}

Task<Result<>> drop_checkpoint(Call& call) {
  DSEC_CO_TRY(sandbox, co_await call.sandbox());
  DSEC_CO_CHECK(co_await call.node.forks().drop_checkpoint(sandbox, call.parameters[1]));
  co_return co_await call.answer_empty();
}

struct RollbackBody {
  std::string checkpoint;
  std::string step;

  Form form() {
    return {{"checkpoint", &checkpoint, "Its name.", kName, kRequired}, step_field(step)};
  }
};

Task<Result<>> roll_back(Call& call) {
  RollbackBody body;
  DSEC_CO_TRY(sandbox, co_await begin(call, body.form()));
  const Step step = call.step(body.step);
  DSEC_CO_TRY(replayed, co_await call.node.forks().roll_back(sandbox, body.checkpoint, step));
  co_return co_await call.answer(
      200, with_carried(*sandbox, view(call.node, sandbox->record), replayed));
}

constexpr Route kForkRoutes[] = {
    {"POST", "/v1/sandboxes/{id}/fork", fork, "Copy a sandbox's files and history", 201, "Forks",
     form_of<ForkBody>},
    {"POST", "/v1/sandboxes/{id}/checkpoints", checkpoint, "Keep a sandbox's files as they are",
     201, "Checkpoint", form_of<CheckpointBody>},
    {"GET", "/v1/sandboxes/{id}/checkpoints", list_checkpoints, "List checkpoints", 200,
     "Checkpoints"},
    {"DELETE", "/v1/sandboxes/{id}/checkpoints/{name}", drop_checkpoint, "Delete a checkpoint"},
    {"POST", "/v1/sandboxes/{id}/rollback", roll_back, "Go back to a checkpoint", 200, "RolledBack",
     form_of<RollbackBody>},
};

}  // namespace

std::span<const Route> fork_routes() { return kForkRoutes; }

}  // namespace dsec::api::v1
