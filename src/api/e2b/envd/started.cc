#include "api/e2b/envd/started.h"

#include <algorithm>

namespace dsec::api::e2b {

Task<Result<protocol::ProcessState>> process_with(Node& node, SandboxPtr sandbox, int64_t pid) {
  DSEC_CO_TRY(processes, co_await node.commands().list(sandbox));
  const auto found = std::find_if(processes.rbegin(), processes.rend(),
                                  [&](const auto& process) { return process.pid == pid; });
  if (found == processes.rend()) {
    co_return fail(Code::not_found, "process with pid ", pid, " not found");
  }
  co_return *found;
}

Task<Result<std::map<uint32_t, protocol::Start>>> starts_of(
    Node& node, SandboxPtr sandbox, std::span<const protocol::ProcessState> processes) {
  std::map<uint32_t, protocol::Start> starts;
  const Trajectories::Render collect = [&](const trajectory::Entry& entry, std::string&) {
    protocol::ProcessState state;
    if (entry.intent.kind == trajectory::Kind::start && entry.conclusion &&
        entry.conclusion->verdict == trajectory::Verdict::succeeded &&
        wire::decode_fields(entry.conclusion->bytes, state) &&
        std::ranges::count(processes, state.id, &protocol::ProcessState::id) > 0) {
      wire::decode_fields(entry.intent.request, starts[state.id] = {});
    }
    return ok();
  };
  const Trajectories::Sink drop = [](std::string_view) -> Task<Result<>> { co_return ok(); };
  if (!processes.empty()) {
    DSEC_CO_CHECK(co_await node.trajectories().stream(sandbox, 0, collect, drop));
  }
  co_return starts;
}

}  // namespace dsec::api::e2b
