#include "api/e2b/templates/builder.h"

#include <algorithm>

#include "api/dispatch.h"
#include "api/e2b/network_settings.h"
#include "api/e2b/templates/piped.h"
#include "api/e2b/templates/remote.h"
#include "api/e2b/templates/scripts.h"
#include "api/inner_call.h"
#include "api/v1/routes.h"
#include "http/in_memory.h"

namespace dsec::api::e2b::templates {
namespace {

constexpr Duration kLongestBuild = 1h;
constexpr Duration kCreatePatience = 30min;
// A build keeps its sandbox busy, so this ends the sandbox of a server that has died.
constexpr Duration kIdleLimit = 2min;
constexpr auto kMostVariableBytes = static_cast<size_t>(v1::kEnvSize.most);

Failure cancelled() { return fail(Code::invalid_request, "the template was deleted meanwhile"); }

bool is_user_name(std::string_view text) {
  constexpr std::string_view kLetters =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789-.";
  return kLetters.find(text.front()) < kLetters.find('0') &&
         text.find_first_not_of(kLetters) == std::string_view::npos;
}

class Builder {
 public:
  Builder(const Call& call, Build& build, Recipe& recipe)
      : call_(call), build_(build), recipe_(recipe) {}

  Task<Result<>> run() {
    const std::string base = cat("FROM ", recipe_.from_image, recipe_.from_template);
    DSEC_CO_CHECK(co_await perform("base", base, begin()));
    for (size_t index = 0; index < recipe_.steps.size(); ++index) {
      Instruction& step = recipe_.steps[index];
      DSEC_CO_CHECK(co_await perform(cat(index + 1), step.summary(), apply(step)));
      step.files.reset();
    }
    co_return co_await perform("finalize", "store the image", finalize());
  }

  Task<> clean_up() {
    if (sandbox_) {
      std::ignore = co_await sandbox_->remove();  // Or else it stops when it has been idle.
    }
    if (draft_) {
      co_await remove_draft(call_, draft_);
    }
  }

 private:
  Task<Result<>> check_still_wanted() {
    DSEC_CO_CHECK(co_await call_.node.directory().authenticate(
        call_.api_key, auth::shown_project(call_.caller.project)));
    co_return build_.is_cancelled ? cancelled() : ok();
  }

  Task<Result<>> perform(std::string step, std::string summary, Task<Result<>> work) {
    build_.log.enter(step);
    build_.log.note("info", cat('[', step, "] ", summary));
    DSEC_CO_CHECK(co_await check_still_wanted());
    const auto done = co_await std::move(work);
    if (done) {
      co_return ok();
    }
    co_return build_.is_cancelled ? cancelled()
                                  : fail_within(done.error(), "step ", step, " (", summary, ')');
  }

  Task<Result<json::object>> create_sandbox(std::string image) {
    // The create imports the image if it is due, so there may be nothing to find yet.
    const auto known = co_await find_template(call_, image);
    Settings& settings = build_.settings;
    if (known && !recipe_.from_template.empty()) {
      settings.cores = settings.cores > 0 ? settings.cores : known->settings.cores;
      settings.memory_mb = settings.memory_mb > 0 ? settings.memory_mb : known->settings.memory_mb;
      settings.disk_mb = std::max(settings.disk_mb, known->settings.disk_mb);
    }
    DSEC_CO_TRY(network, read_network({}, true));
    json::object fields{{"image", image},
                        {"init_user", "0"},
                        {"workdir", "/"},
                        {"network_rules", network.rules},
                        {"wait_s", kCreatePatience / 1s},
                        {"lifetime_s", kLongestBuild / 1s},
                        {"ttl_running_stop", kIdleLimit / 1s},
                        {"ttl_paused_stop", kLongestBuild / 1s}};
    fields["labels"].emplace_object()["dsec.e2b.build"] = build_.id();
    settings.add_limits(fields);
    const http::Target target{{"sandboxes"}};
    co_return co_await call_v1(call_, "POST", target, fields);
  }

  Task<Result<>> begin() {
    const std::string image =
        Reference::parse(recipe_.from_image + recipe_.from_template).image_name();
    DSEC_CO_TRY(created, co_await create_sandbox(image));
    build_.sandbox_id = text_at(created, "id");
    sandbox_.emplace(call_, build_.sandbox_id);
    const std::string pinned =
        cat(image.substr(0, image.find('@')), '@', text_at(created, "image_digest"));
    auto base = co_await find_template(call_, pinned);
    if (!base) {  // A registry's digest is part of the name, and cannot be pinned again.
      base = co_await find_template(call_, image);
    }
    if (!base) {
      co_return Failure(base.error());
    }
    made_ = *base;
    co_return co_await furnish();
  }

  Task<Result<>> furnish() {
    // A template may have taken sudo away, and those that are built on it must not get it back.
    const bool may_sudo = recipe_.from_template.empty();
    const auto added = co_await run_as_root(user_script(kUsualUser, may_sudo));
    if (!added) {
      build_.log.note(
          "warn", cat(R"(This image cannot be given the user "user": )", added.error().message));
      co_return added.error().code == Code::invalid_request ? ok() : added;
    }
    const std::vector<std::string>& env = made_.image.env;
    const auto is_path = [](std::string_view entry) { return entry.starts_with("PATH="); };
    if (const auto path = std::ranges::find_if(env, is_path); path != env.end()) {
      DSEC_CO_CHECK(co_await run_as_root(path_script(path->substr(path->find('=') + 1))));
    }
    if (!recipe_.from_image.empty()) {
      made_.image.user = kUsualUser;
      made_.image.workdir = kUsualHome;
    }
    co_return co_await run_as_root(folder_script(absolute(""), user()));
  }

  Task<Result<>> apply(const Instruction& step) {
    const std::vector<std::string>& arguments = step.arguments;
    return step.type == "RUN"       ? run_command(arguments[0], arguments[1])
           : step.type == "COPY"    ? copy(step)
           : step.type == "ENV"     ? set_variables(arguments)
           : step.type == "WORKDIR" ? set_workdir(arguments[0])
                                    : set_user(arguments[0]);
  }

  Task<Result<>> run_command(std::string command, std::string user) {
    json::object program = surroundings();
    program["command"] = command;
    program["login"] = true;
    if (!user.empty()) {
      program["user"] = user;
    }
    const Remote::OutputSink sink = [this](std::string_view bytes) {
      build_.log.add_output(bytes);
    };
    co_return co_await sandbox_->run(program, sink);
  }

  Task<Result<>> copy(const Instruction& step) {
    const http::Target target{{"sandboxes", sandbox_->id(), "folders"},
                              {{"path", std::string(kStage)}}};
    const PieceSource archive = step.files->read();
    const std::function<Result<>(std::string_view)> no_answer;
    DSEC_CO_CHECK(co_await stream_v1(call_, "PUT", target, archive, no_answer));
    const std::vector<std::string>& given = step.arguments;
    const std::string owner = given[2].empty() ? user() : given[2];
    co_return co_await run_as_root(copy_script(given[0], absolute(given[1]), owner, given[3]));
  }

  // As in a Dockerfile, all the values of one step see the variables from before it.
  Task<Result<>> set_variables(const std::vector<std::string>& pairs) {
    json::object program = surroundings();
    for (size_t index = 0; index < pairs.size(); index += 2) {
      std::string value = pairs[index + 1];
      if (value.find('$') != std::string::npos) {
        program["command"] = expansion_script(value);
        DSEC_CO_TRY(expanded, co_await sandbox_->output_of(program));
        value = expanded;
      }
      DSEC_CO_CHECK(keep_variable(pairs[index], value));
      if (pairs[index] == "PATH") {
        DSEC_CO_CHECK(co_await run_as_root(path_script(value)));
      }
    }
    co_return ok();
  }

  // One by one, since a short step may expand to gigabytes.
  Result<> keep_variable(std::string_view name, std::string_view value) {
    json::value& slot = variables_[name];
    variable_bytes_ += value.size() + (slot.is_null() ? name.size() + 2 : 0);
    variable_bytes_ -= slot.is_null() ? 0 : slot.get_string().size();
    slot = value;
    if (variable_bytes_ > kMostVariableBytes) {
      return fail(Code::invalid_request, "with ", quote(name), ", the variables are over ",
                  kMostVariableBytes / kKiB, " KiB; put long values in files");
    }
    return {};
  }

  Task<Result<>> set_workdir(std::string path) {
    made_.image.workdir = absolute(path);
    return run_as_root(folder_script(made_.image.workdir, user()));
  }

  Task<Result<>> set_user(std::string name) {
    if (name != "root" && is_user_name(name)) {
      DSEC_CO_CHECK(co_await run_as_root(user_script(name, false)));
    }
    made_.image.user = name;
    const json::object trial{{"command", ":"}, {"user", name}};
    DSEC_CO_CHECK(co_await sandbox_->output_of(trial));
    co_return ok();
  }

  // The start command is tried after the snapshot, since each create runs it anew.
  Task<Result<>> finalize() {
    Settings& settings = build_.settings;
    const bool inherits = !recipe_.from_template.empty() && recipe_.start_command.empty();
    settings.start_command = inherits ? made_.settings.start_command : recipe_.start_command;
    settings.ready_command = inherits && recipe_.ready_command.empty()
                                 ? made_.settings.ready_command
                                 : recipe_.ready_command;
    DSEC_CO_TRY(draft, co_await take_draft(call_, sandbox_->id()));
    draft_ = draft;
    if (settings.has_commands()) {
      build_.log.note("info", "Waiting for the ready command");
      DSEC_CO_CHECK(co_await sandbox_->start_up(settings, surroundings()));
    }
    DSEC_CO_CHECK(co_await check_still_wanted());
    made_.settings = settings;
    made_.set_variables(variables_);
    made_.image.layers = draft->layers;
    made_.image.source = "template:" + build_.id();
    co_return co_await publish(call_, made_, build_.image_names);
  }

  Task<Result<>> run_as_root(std::string script) {
    json::object program;
    program["command"] = script;
    DSEC_CO_CHECK(co_await sandbox_->output_of(program));
    co_return ok();
  }

  std::string user() const { return made_.image.user.empty() ? "0" : made_.image.user; }

  std::string absolute(const std::string& path) const {
    const std::string& here = made_.image.workdir;
    return path.starts_with('/') ? path : cat(here, here.ends_with('/') ? "" : "/", path);
  }

  json::object surroundings() const {
    return {{"user", user()},
            {"cwd", made_.image.workdir.empty() ? "/" : made_.image.workdir},
            {"env", variables_}};
  }

  const Call& call_;
  Build& build_;
  Recipe& recipe_;
  std::optional<Remote> sandbox_;
  Template made_;
  json::object variables_;  // Those that steps have set.
  size_t variable_bytes_ = 0;
  ImagePtr draft_;
};

// All that a build needs of the call that started it.
struct Commission {
  Node& node;
  const cluster::Settings* settings;
  cluster::Cluster* cluster;
  auth::Caller caller;
  std::string api_key;
  BuildPtr build;
  Recipe recipe;
  bool is_cleaning = false;
};

Task<Result<>> carry_out(Commission& commission, http::Exchange& exchange) {
  const Call call{.node = commission.node,
                  .exchange = exchange,
                  .caller = commission.caller,
                  .api_key = commission.api_key,
                  .settings = commission.settings,
                  .cluster = commission.cluster};
  Builder builder(call, *commission.build, commission.recipe);
  const auto outcome = co_await builder.run();
  commission.is_cleaning = true;
  co_await builder.clean_up();
  commission.recipe = Recipe();
  commission.build->end(outcome);
  co_await remove_old_drafts(call);
  co_return ok();
}

// A call needs a request, so the build is the answer to one that has no connection.
Task<> run_detached(std::unique_ptr<Commission> commission) {
  const http::Handlers handlers{
      [&](http::Exchange& exchange) { return carry_out(*commission, exchange); }, render_error};
  const std::function<bool()> gone = [&] {
    return commission->build->is_cancelled && !commission->is_cleaning;
  };
  const http::Message message{"POST", "/"};
  co_await http::answer_in_memory(handlers, message, gone);
}

}  // namespace

void start_build(const Call& call, BuildPtr build, Recipe recipe) {
  build->state = Build::State::building;
  build->inbox.reset();
  spawn(run_detached(std::make_unique<Commission>(call.node, call.settings, call.cluster,
                                                  call.caller, std::string(call.api_key),
                                                  std::move(build), std::move(recipe))));
}

Task<Result<>> cancel_build(const Call& call, BuildPtr build) {
  build->is_cancelled = true;
  if (build->state == Build::State::waiting) {
    build->end(cancelled());
  } else if (!build->sandbox_id.empty()) {
    const Remote sandbox(call, build->sandbox_id);
    DSEC_CO_CHECK(co_await sandbox.remove());
  }
  if (!co_await build->ended.wait(after(45s))) {
    co_return fail(Code::image_importing, "build ", build->id(), " is still ending; try again");
  }
  co_return ok();
}

}  // namespace dsec::api::e2b::templates
