// dsec key.
#include <algorithm>

#include "cli/api_client.h"
#include "cli/display.h"
#include "cli/grammar.h"

namespace dsec::cli {
namespace {

struct KeyCommandOptions {
  std::optional<std::string> role, project, expires_in, name;
  std::vector<std::string> ids;
};

// From "90", "90s", "15m", "12h" or "30d".
std::optional<int64_t> key_lifetime_s(std::string_view text) {
  constexpr std::string_view kUnitLetters = "smhd";
  constexpr int64_t kUnitSeconds[] = {1, 60, 3600, 86400};
  const size_t unit = text.empty() ? std::string_view::npos : kUnitLetters.find(text.back());
  const bool has_unit = unit != std::string_view::npos;
  const auto count = parse_number<uint32_t>(has_unit ? text.substr(0, text.size() - 1) : text);
  if (!count || *count == 0) {
    return std::nullopt;
  }
  return static_cast<int64_t>(*count) * (has_unit ? kUnitSeconds[unit] : 1);
}

std::string key_expiry_text(const json::object& key) {
  const std::string time = text_at(key, "expires_at");
  return time.empty() ? "never" : format_time(time);
}

Result<> make_api_key(Api& api, const KeyCommandOptions& options) {
  json::object body;
  set_if_given(body, "role", options.role);
  set_if_given(body, "project", options.project);
  set_if_given(body, "name", options.name);
  set_if_given(body, "expires_in_s", key_lifetime_s(options.expires_in.value_or("")));
  auto key =
      api.call({.method = "POST", .path = {"keys"}, .json = std::move(body), .repeatable = false});
  if (!key) {
    if (key.error().executed != Executed::no || key.error().code == Code::node_unavailable) {
      key.error().message += "; \"dsec key ls\" shows whether a key was made";
    }
    return Failure(key.error());
  }
  notify(cat("key ", text_at(*key, "id"), " (", text_at(*key, "role"), " in ",
             text_at(*key, "project"), "; expires: ", key_expiry_text(*key),
             ") is shown only this once"));
  return print(printable(text_at(*key, "key")) + '\n');
}

Result<> print_api_keys(Api& api, bool as_json) {
  DSEC_TRY(answer, api.call({"GET", {"keys"}}));
  if (as_json) {
    return print(to_text(array_at(answer, "keys")) + '\n');
  }
  std::vector<Row> rows{{"ID", "PROJECT", "ROLE", "CREATED (UTC)", "EXPIRES (UTC)", "NAME"}};
  for (const json::object& key : objects_at(answer, "keys")) {
    rows.push_back({text_at(key, "id"), text_at(key, "project"), text_at(key, "role"),
                    format_time(text_at(key, "created_at")), key_expiry_text(key),
                    text_at(key, "name")});
  }
  return print(format_table(rows));
}

Result<> revoke_api_keys(Api& api, const std::vector<std::string>& ids) {
  std::vector<Call> calls;
  calls.reserve(ids.size());
  for (const std::string& id : ids) {
    calls.push_back({"DELETE", {"keys", id}});
  }
  return call_each(api, calls);
}

}  // namespace

std::vector<Command> key_grammar(Arguments& to) {
  const auto options = std::make_shared<KeyCommandOptions>();
  const auto bad_lifetime = [options]() -> const char* {
    const bool is_bad = options->expires_in && !key_lifetime_s(*options->expires_in);
    return is_bad ? "--expires-in takes a time such as 90s, 15m, 12h or 30d" : nullptr;
  };
  const auto unnamed = [options]() -> const char* {
    const bool named = !options->ids.empty() && std::ranges::count(options->ids, "") == 0;
    return named ? nullptr : "ID is required";
  };
  return {
      {"key", "Make, list and revoke API keys"},
      {"key create",
       "Make a key, and print it once",
       {{"--role", &options->role, "ROLE", "viewer, runner (default) or admin"},
        {"--project", &options->project, "NAME", "Default: the one that you act in"},
        {"--expires-in", &options->expires_in, "TIME",
         "Such as 90s, 15m, 12h or 30d; default: when your own key does"},
        {"--name", &options->name, "TEXT", "What it is for"}},
       as_client(to, [options](Api& api) { return make_api_key(api, *options); }),
       bad_lifetime},
      {"key ls",
       "List keys, without their secrets",
       {json_flag(to)},
       as_client(to, [&to](Api& api) { return print_api_keys(api, to.list.json); })},
      {"key revoke",
       "Revoke keys, and those that were made with them",
       {{"ID", &options->ids, "", "As \"dsec key ls\" shows it"}},
       as_client(to, [options](Api& api) { return revoke_api_keys(api, options->ids); }),
       unnamed},
  };
}

}  // namespace dsec::cli
