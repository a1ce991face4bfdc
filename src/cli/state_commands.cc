// dsec pause, resume, job, fork, checkpoint and rollback.
#include "cli/display.h"
#include "cli/image_calls.h"

namespace dsec::cli {
namespace {

std::string describe_change(const json::object& answer, std::string_view done) {
  const auto reclaimed = done == "paused" ? number_at(answer, "reclaimed_bytes") : std::nullopt;
  const std::string memory =
      reclaimed ? cat(", ", format_size(size_at(answer, "reclaimed_bytes")), " given back") : "";
  if (answer.contains("id")) {
    return cat(text_at(answer, "id"), ": ", text_at(answer, "state"), memory);
  }
  return cat("job ", text_at(answer, "job"), ": ", done, ' ', size_at(answer, "changed"), " of ",
             format_count(size_at(answer, "sandboxes"), "sandbox", "sandboxes"), memory);
}

Result<> change_each(Api& api, const PauseOptions& options, const std::string& route,
                     std::string_view done) {
  std::vector<Call> calls;
  calls.reserve(options.ids.size() + 1);
  for (const std::string& id : options.ids) {
    calls.push_back({"POST", {"sandboxes", id, route}});
  }
  if (options.job) {
    Call call{.method = "POST", .path = {"jobs", *options.job, route}, .patience = 1h};
    if (options.wait_reclaim) {
      call.query.emplace_back("wait_reclaim", "true");
    }
    calls.push_back(std::move(call));
  }
  return call_each(api, calls, [&](const json::object& answer) {
    return print(printable(describe_change(answer, done)) + '\n');
  });
}

std::string describe_lease(const json::object& lease) {
  if (lease.empty()) {
    return "none";
  }
  const double removal = real_at(lease, "remove_after_s").value_or(0);
  return cat(flag_at(lease, "lapsed") ? "lapsed at " : "held until ",
             format_time(text_at(lease, "expires_at")), " UTC, for ",
             real_at(lease, "ttl_s").value_or(0), " s at a time; the job is ",
             removal > 0 ? cat("removed ", removal, " s after a lapse") : "never removed");
}

// Packing a sandbox's changes is silent until it is done.
Result<json::object> post_step(Api& api, const std::string& id, const std::string& route,
                               json::object body, Duration wait = {}) {
  body["step"] = unique_name();
  return api.call({.method = "POST",
                   .path = {"sandboxes", id, route},
                   .json = std::move(body),
                   .patience = kImagePatience + wait});
}

void explain_carried(const json::object& answer, std::string_view message) {
  if (text_at(answer, "carried") == "files") {
    notify(message);
  }
}

}  // namespace

Result<> pause_command(Api& api, const PauseOptions& options) {
  return change_each(api, options, "pause", "paused");
}

Result<> resume_command(Api& api, const PauseOptions& options) {
  return change_each(api, options, "resume", "resumed");
}

Result<> job_command(Api& api, const std::string& job, bool as_json) {
  DSEC_TRY(answer, api.call({"GET", {"jobs", job}}));
  if (as_json) {
    return print(to_text(answer) + '\n');
  }
  const json::object& model = object_at(answer, "model");
  std::vector<Row> rows{{"Job", text_at(answer, "job")},
                        {"Running", cat(size_at(answer, "running"))},
                        {"Paused", cat(size_at(answer, "paused"))},
                        {"Lease", describe_lease(object_at(answer, "lease"))},
                        {"Model", model.empty() ? "none" : text_at(model, "url")}};
  if (std::string version = text_at(model, "policy_version"); !version.empty()) {
    rows.push_back({"Policy version", std::move(version)});
  }
  return print(format_table(rows));
}

Result<> fork_command(Api& api, const std::string& id, const ForkOptions& options, bool as_json) {
  json::object body;
  set_if_given(body, "count", options.count);
  set_if_given(body, "checkpoint", options.checkpoint);
  set_if_given(body, "wait_s", options.wait_s);
  DSEC_TRY(answer,
           post_step(api, id, "fork", std::move(body), from_seconds(options.wait_s.value_or(0))));
  if (as_json) {
    return print(to_text(answer) + '\n');
  }
  explain_carried(answer, "only files were carried, not processes, shells or /dev/shm");
  std::string ids;
  for (const json::object& fork : objects_at(answer, "sandboxes")) {
    ids += printable(text_at(fork, "id")) + '\n';
  }
  return print(ids);
}

Result<> checkpoint_create_command(Api& api, const std::string& id, const std::string& name) {
  json::object body;
  body["name"] = name;
  DSEC_TRY(answer, post_step(api, id, "checkpoints", std::move(body)));
  explain_carried(answer, "only files were kept, not processes, shells or /dev/shm");
  return print(printable(text_at(answer, "name")) + '\n');
}

Result<> checkpoint_ls_command(Api& api, const std::string& id, bool as_json) {
  DSEC_TRY(answer, api.call({"GET", {"sandboxes", id, "checkpoints"}}));
  if (as_json) {
    return print(to_text(array_at(answer, "checkpoints")) + '\n');
  }
  std::vector<Row> rows{{"NAME", "INDEX", "SIZE"}};
  for (const json::object& checkpoint : objects_at(answer, "checkpoints")) {
    rows.push_back({text_at(checkpoint, "name"), cat(size_at(checkpoint, "index")),
                    format_size(size_at(checkpoint, "size_bytes"))});
  }
  return print(format_table(rows));
}

Result<> checkpoint_rm_command(Api& api, const std::string& id,
                               const std::vector<std::string>& names) {
  std::vector<Call> calls;
  calls.reserve(names.size());
  for (const std::string& name : names) {
    calls.push_back({"DELETE", {"sandboxes", id, "checkpoints", name}});
  }
  return call_each(api, calls);
}

Result<> rollback_command(Api& api, const std::string& id, const std::string& checkpoint) {
  json::object body;
  body["checkpoint"] = checkpoint;
  DSEC_TRY(answer, post_step(api, id, "rollback", std::move(body)));
  explain_carried(answer, "only files were carried; every process and shell has ended");
  return {};
}

}  // namespace dsec::cli
