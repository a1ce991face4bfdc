// dsec replay: finding the log, and the life of the sandbox that it runs in.
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "cli/creation.h"
#include "cli/display.h"
#include "cli/file_stream.h"
#include "cli/interrupts.h"
#include "cli/network_fields.h"
#include "cli/replay/replayer.h"
#include "os/file.h"

namespace dsec::cli {
namespace {

constexpr int kDiffers = 1;
constexpr double kUsualProcessWaitSeconds = 600;
constexpr double kIdleSeconds = 3600;

// No id has a dot or a slash.
bool names_file(const std::string& source) {
  return source.find_first_of("./") != std::string::npos || access(source.c_str(), F_OK) == 0;
}

Result<Script> load_script(Api& api, const ReplayOptions& options) {
  const std::string& source = options.source;
  if (source == kStandardStream) {
    return Script::load(source_of_file(STDIN_FILENO, "it"), "standard input", options.sandbox_id);
  }
  if (names_file(source)) {
    DSEC_TRY(file, open_at(AT_FDCWD, source, O_RDONLY));
    return Script::load(source_of_file(file.get(), "it"), source, options.sandbox_id);
  }
  DSEC_CHECK(api.open({"GET", {"sandboxes", source, "trajectory"}}));
  return Script::load([&] { return api.read_some(); }, "the log of " + source, options.sandbox_id);
}

// What acts on the original's job or labels must not catch the replay, nor a short TTL end it.
json::object describe_replica(const LogEntry& create, const std::string& key, double process_wait) {
  json::object body = create.request;
  body.erase("job");
  body.erase("durable");
  body.erase("ttl_paused_stop");
  body["ttl_running_stop"] = std::max(kIdleSeconds, 2 * process_wait);
  body["labels"].emplace_object()["replay_of"] = create.sandbox;
  body["key"] = key;
  return body;
}

// The log has no secret's value, and a private network's other members are the original's.
Result<> fit_network(json::object& body, const NetworkOptions& options) {
  if (!text_at(body, "private_network").empty()) {
    notify("warning: the replay is alone, with no private network");
  }
  body.erase("private_network");
  body.erase("network_name");
  DSEC_TRY(secrets, secrets_of(options));
  for (const json::object& logged : objects_at(body, "secrets")) {
    const std::string name = text_at(logged, "name");
    const std::string host = text_at(logged, "host");
    const auto takes_its_place = [&](const json::value& given) {
      return name.empty() ? text_at(given.as_object(), "host") == host
                          : text_at(given.as_object(), "name") == name;
    };
    if (std::ranges::any_of(secrets, takes_its_place)) {
      continue;
    }
    if (name.empty()) {
      notify(cat("warning: the log lacks the secret for ", quote(host),
                 "; give it with --secret-env or --secret-file"));
    } else {
      secrets.emplace_back(json::object()).as_object()["name"] = name;
    }
  }
  body.erase("secrets");
  if (!secrets.empty()) {
    body["secrets"] = std::move(secrets);
  }
  return {};
}

std::string describe_agreement(const Findings& findings) {
  std::string text = cat("no difference in ", format_count(findings.same, "step", "steps"));
  if (findings.skipped > 0) {
    text += cat("; ", findings.skipped, " skipped");
  }
  if (findings.doubted > 0) {
    text += cat("; ", findings.doubted, " not checked in full");
  }
  if (findings.unwatched > 0) {
    text += cat("\nnote: the log has no output or exit code to compare for ",
                format_count(findings.unwatched, "background process", "background processes"));
  }
  return text + '\n';
}

Result<int> replay_in(Replica replica, Script& script, const LogEntry& create,
                      double process_wait) {
  DSEC_TRY(findings, Replayer(script, create, replica, from_seconds(process_wait)).run());
  const bool differs = !findings.difference.empty();
  DSEC_CHECK(print(differs ? findings.difference : describe_agreement(findings)));
  return differs ? kDiffers : 0;
}

void leave(Api& api, const std::string& id, bool keep) {
  if (keep) {
    notify(cat("kept sandbox ", id, "; \"dsec shell ", id, "\" enters it"));
  } else if (const auto deleted = api.call({"DELETE", {"sandboxes", id}}); !deleted) {
    notify(cat("the sandbox is left behind (", deleted.error().message, "); run \"dsec rm ", id,
               "\" later"));
  }
}

}  // namespace

Result<int> replay_command(Api& api, const ReplayOptions& options) {
  DSEC_TRY(script, load_script(api, options));
  DSEC_TRY(create, script.next());
  const double process_wait = options.process_wait_s.value_or(kUsualProcessWaitSeconds);

  // A reader that leaves, such as `head`, must not end this program before it has cleaned up.
  std::signal(SIGPIPE, SIG_IGN);
  DSEC_TRY(signals, catch_signals({SIGHUP, SIGINT, SIGQUIT, SIGTERM}));
  Api interruptible = api.another(signals.get());
  const std::string key = unique_name();
  json::object body = describe_replica(create.value(), key, process_wait);
  DSEC_CHECK(fit_network(body, options.network));
  const auto id = create_from_body(interruptible, std::move(body), options.wait_s);
  if (!id && was_interrupted(id.error())) {
    interruptible.hang_up();
    DSEC_CHECK(undo_create(api, {.key = key}));
    return exit_code_for_signal(take_signal(signals));
  }
  if (!id) {
    return fail_within(id.error(), "make a sandbox like the log's");
  }

  auto exit_code = replay_in({interruptible, *id}, script, create.value(), process_wait);
  interruptible.hang_up();
  leave(api, *id, options.keep);
  if (!exit_code && was_interrupted(exit_code.error())) {
    return exit_code_for_signal(take_signal(signals));
  }
  return exit_code;
}

}  // namespace dsec::cli
