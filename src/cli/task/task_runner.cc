#include "cli/task/task_runner.h"

#include <archive_entry.h>

#include "cli/creation.h"
#include "cli/image_calls.h"
#include "cli/interrupts.h"
#include "cli/tar_reader.h"
#include "cli/task/grading.h"

namespace dsec::cli {
namespace {

constexpr Duration kLongestWaitForRoom = 10min;
// How long a runner that was stopped has to come back for its sandboxes.
constexpr int64_t kResumableSeconds = 86400;

bool is_about_path(const Error& error) {
  return error.os_error == 0 && (error.code == Code::not_found || error.code == Code::forbidden ||
                                 error.code == Code::invalid_request);
}

SeenFile describe_entry(archive_entry* entry, const std::string& folder, std::string_view name) {
  const char* link = archive_entry_symlink(entry);
  name.remove_suffix(name.ends_with('/') ? 1 : 0);
  return {cat(folder == "/" ? "" : folder, '/', name), archive_entry_mode(entry),
          static_cast<uint64_t>(archive_entry_size(entry)), archive_entry_mtime(entry),
          link != nullptr ? link : ""};
}

}  // namespace

bool is_doing_of_task(const Error& error) {
  return error.os_error == 0 && !traits(error.code).platform_fault &&
         !traits(error.code).retryable && error.code != Code::unauthenticated;
}

bool needs_snapshot(const TaskSpec& task) {
  return !task.setup.empty() || !texts_at(task.sandbox, "layers").empty();
}

Result<> remove_footprint(Api& api, const TaskFootprint& footprint) {
  if (footprint.job == footprint.name) {
    DSEC_CHECK(api.call({"DELETE", {"jobs", footprint.job}}));
  } else {
    const http::Fields query{{"job", footprint.job}, {"label", "attempt=" + footprint.name}};
    DSEC_TRY(page, api.call({"GET", {"sandboxes"}, query}));
    for (const json::object& sandbox : objects_at(page, "sandboxes")) {
      DSEC_CHECK(api.call({"DELETE", {"sandboxes", text_at(sandbox, "id")}}));
    }
  }
  if (footprint.may_have_snapshot) {
    const auto removed = api.call({"DELETE", {"images"}, {{"name", footprint.name}}});
    DSEC_CHECK(removed || removed.error().code == Code::image_not_found ? ok()
                                                                        : Failure(removed.error()));
  }
  return {};
}

TaskRunner::TaskRunner(Api& api, const TaskSpec& task)
    : TaskRunner(api, task, "", "task-" + unique_name()) {
  footprint_.job = footprint_.name;
}

TaskRunner::TaskRunner(Api& api, const TaskSpec& task, std::string job, std::string name)
    : api_(api),
      task_(task),
      footprint_{std::move(job), std::move(name)},
      base_(text_at(task.sandbox, "image")) {}

Result<std::string> TaskRunner::create(json::object body) {
  const std::string key = cat(footprint_.name, '/', ++sandboxes_);
  body["job"] = footprint_.job;
  body["key"] = key;
  if (footprint_.job != footprint_.name) {
    json::object labels = object_at(body, "labels");
    labels["attempt"] = footprint_.name;
    labels.emplace("task", task_.id);
    body["labels"] = std::move(labels);
    body.emplace("ttl_running_stop", kResumableSeconds);
  }
  for (const Deadline give_up = after(kLongestWaitForRoom);;) {
    auto sandbox = create_from_body(api_, body, std::nullopt);
    // One that has stopped still answers the steps in its log.
    if (!sandbox && sandbox.error().code == Code::sandbox_stopped) {
      sandbox = find_keyed(key);
    }
    if (sandbox || sandbox.error().code != Code::quota_exceeded || Clock::now() > give_up) {
      newest_sandbox_ = sandbox.value_or("");
      return sandbox;
    }
    DSEC_CHECK(pause_for(500ms, api_.interrupt()));
  }
}

Result<std::string> TaskRunner::find_keyed(const std::string& key) {
  const http::Fields query{{"job", footprint_.job}, {"key", key}, {"state", "all"}};
  DSEC_TRY(page, api_.call({"GET", {"sandboxes"}, query}));
  const auto found = objects_at(page, "sandboxes");
  if (found.empty()) {
    return fail(Code::sandbox_stopped, "the sandbox was stopped before it was ready");
  }
  return text_at(found.back(), "id");
}

// A full node, a VM's first boot and a server that is stopping all pass.
Result<json::object> TaskRunner::post(const std::string& sandbox, const std::string& route,
                                      json::object body) {
  const Duration patience = kImagePatience + from_seconds(real_at(body, "timeout_s").value_or(0));
  body["step"] = next_step(sandbox);
  const Call call{.method = "POST",
                  .path = {"sandboxes", sandbox, route},
                  .json = std::move(body),
                  .patience = patience};
  for (const Deadline give_up = after(kLongestWaitForRoom);;) {
    auto answer = api_.call(call);
    const Code code = answer ? Code::internal : answer.error().code;
    if ((code != Code::no_capacity && code != Code::image_importing) || Clock::now() > give_up) {
      return answer;
    }
    DSEC_CHECK(pause_for(500ms, api_.interrupt()));
  }
}

Result<json::object> TaskRunner::set_up() {
  if (!needs_snapshot(task_)) {
    return json::object();
  }
  json::object body = task_.sandbox;
  set_if_given(body, "network_rules", task_.setup_network_rules);
  DSEC_TRY(sandbox, create(std::move(body)));
  DSEC_TRY(result, perform(sandbox, task_.setup));
  if (has_passed(result)) {
    footprint_.may_have_snapshot = true;
    DSEC_CHECK(post(sandbox, "snapshot", {{"name", footprint_.name}}));
    base_ = footprint_.name;
  }
  DSEC_CHECK(remove(sandbox));
  return std::move(result);
}

Result<std::string> TaskRunner::start_rollout(const json::object& more) {
  json::object body = task_.sandbox;
  body["image"] = base_;
  body.erase("layers");
  for (const auto& field : more) {
    body[field.key()] = field.value();
  }
  return create(std::move(body));
}

Result<std::string> TaskRunner::start_reader(const std::string& image,
                                             const std::vector<std::string>& layers) {
  json::array all(layers.begin(), layers.end());
  json::object body{
      {"image", image.empty() ? base_ : image}, {"layers", std::move(all)}, {"init_user", "0"}};
  if (const std::string workdir = text_at(task_.sandbox, "workdir"); !workdir.empty()) {
    body["workdir"] = workdir;
  }
  return create(std::move(body));
}

Result<> TaskRunner::remove(const std::string& sandbox) {
  DSEC_CHECK(api_.call({"DELETE", {"sandboxes", sandbox}}));
  return {};
}

// Only within an epoch can an upload that was cut off be sent again.
Result<> TaskRunner::write_files(const std::string& sandbox, const json::object& files) {
  const json::object claim{{"claim", footprint_.name}};
  DSEC_TRY(taken, api_.call({"POST", {"sandboxes", sandbox, "epoch"}, {}, claim}));
  for (const auto& file : files) {
    DSEC_CHECK(
        api_.call({.method = "PUT",
                   .path = {"sandboxes", sandbox, "files"},
                   .query = {{"path", std::string(file.key())}, {"step", next_step(sandbox)}},
                   .bytes = text_at(files, file.key()),
                   .headers = {{"Dsec-Epoch", cat(size_at(taken, "epoch"))}}}));
  }
  return {};
}

Result<json::object> TaskRunner::perform(const std::string& sandbox, const TaskStage& stage) {
  DSEC_CHECK(stage.files.empty() ? ok() : write_files(sandbox, stage.files));
  return stage.command.empty() ? json::object() : post(sandbox, "commands", stage.command);
}

Result<json::object> TaskRunner::verify(const std::string& sandbox) {
  return post(sandbox, "verify", task_.verifier);
}

Result<ChangedPaths> TaskRunner::changed_paths(const std::string& sandbox, bool is_on_more) {
  json::object body{{"command", ""}, {"keep", json::array()}};
  if (is_on_more) {
    body["base"] = base_;
  }
  DSEC_TRY(result, post(sandbox, "verify", std::move(body)));
  return ChangedPaths{texts_at(result, "dropped"), result["dropped_truncated"] == true};
}

Result<std::optional<std::string>> TaskRunner::read(const std::string& sandbox,
                                                    const std::string& path, size_t most) {
  const auto opened =
      api_.open({"GET", {"sandboxes", sandbox, "files"}, {{"path", path}, {"user", "0"}}});
  if (!opened && is_about_path(opened.error())) {
    return std::nullopt;
  }
  DSEC_CHECK(opened);
  std::string content;
  while (content.size() <= most) {
    DSEC_TRY(piece, api_.read_some());
    if (piece.empty()) {
      return content;
    }
    content += piece;
  }
  api_.hang_up();
  return std::nullopt;
}

Result<bool> TaskRunner::walk(const std::string& sandbox, const std::string& folder,
                              const Visit& visit) {
  const auto opened =
      api_.open({"GET", {"sandboxes", sandbox, "folders"}, {{"path", folder}, {"user", "0"}}});
  if (!opened && is_about_path(opened.error())) {
    return false;
  }
  DSEC_CHECK(opened);
  const ByteSource source = [this] { return api_.read_some(); };
  TarReader reader(source);
  const ReadContent read_content = [&](const auto& take) {
    return reader.read_content([&](int64_t, std::string_view bytes) { return take(bytes); });
  };
  const auto walked = reader.read_entries([&](archive_entry* entry, const char* name) {
    return visit(describe_entry(entry, folder, name), read_content);
  });
  if (!walked) {
    api_.hang_up();
  }
  return walked.map([] { return true; });
}

}  // namespace dsec::cli
