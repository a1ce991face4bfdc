#include "cli/task/task_runner.h"

#include <archive_entry.h>

#include "cli/creation.h"
#include "cli/image_calls.h"
#include "cli/interrupts.h"
#include "cli/tar_reader.h"

namespace dsec::cli {
namespace {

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

bool has_passed(const json::object& result) {
  return result.empty() ||
         (text_at(result, "outcome") == "exited" && number_at(result, "exit_code") == 0);
}

TaskRunner::TaskRunner(Api& api, const TaskSpec& task)
    : api_(api),
      task_(task),
      name_("task-" + unique_name()),
      base_(text_at(task.sandbox, "image")) {}

Result<std::string> TaskRunner::create(json::object body) {
  body["job"] = name_;
  body["key"] = unique_name();
  return create_from_body(api_, std::move(body), std::nullopt);
}

// A full node, a VM's first boot and a server that is stopping all pass.
Result<json::object> TaskRunner::post(const std::string& sandbox, const std::string& route,
                                      json::object body) {
  const Duration patience = kImagePatience + from_seconds(real_at(body, "timeout_s").value_or(0));
  body["step"] = unique_name();
  const Call call{.method = "POST",
                  .path = {"sandboxes", sandbox, route},
                  .json = std::move(body),
                  .patience = patience};
  for (const Deadline give_up = after(10min);;) {
    auto answer = api_.call(call);
    const Code code = answer ? Code::internal : answer.error().code;
    if ((code != Code::no_capacity && code != Code::image_importing) || Clock::now() > give_up) {
      return answer;
    }
    DSEC_CHECK(pause_for(500ms, api_.interrupt()));
  }
}

Result<json::object> TaskRunner::set_up() {
  // With layers there is a snapshot all the same, so that the base has one name.
  if (task_.setup.empty() && texts_at(task_.sandbox, "layers").empty()) {
    return json::object();
  }
  json::object body = task_.sandbox;
  set_if_given(body, "network_rules", task_.setup_network_rules);
  DSEC_TRY(sandbox, create(std::move(body)));
  DSEC_TRY(result, perform(sandbox, task_.setup));
  if (has_passed(result)) {
    may_have_snapshot_ = true;
    DSEC_CHECK(post(sandbox, "snapshot", {{"name", name_}}));
    base_ = name_;
  }
  DSEC_CHECK(remove(sandbox));
  return std::move(result);
}

Result<std::string> TaskRunner::start_rollout() {
  json::object body = task_.sandbox;
  body["image"] = base_;
  body.erase("layers");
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

Result<json::object> TaskRunner::perform(const std::string& sandbox, const TaskStage& stage) {
  for (const auto& file : stage.files) {
    DSEC_CHECK(api_.call({.method = "PUT",
                          .path = {"sandboxes", sandbox, "files"},
                          .query = {{"path", std::string(file.key())}},
                          .bytes = text_at(stage.files, file.key())}));
  }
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

Result<> TaskRunner::clean_up(Api& api) {
  DSEC_CHECK(api.call({"DELETE", {"jobs", name_}}));
  if (may_have_snapshot_) {
    const auto removed = api.call({"DELETE", {"images"}, {{"name", name_}}});
    DSEC_CHECK(removed || removed.error().code == Code::image_not_found ? ok()
                                                                        : Failure(removed.error()));
  }
  return {};
}

}  // namespace dsec::cli
