// dsec create, ps, rm, snapshot and env.
#include <algorithm>
#include <set>

#include "cli/creation.h"
#include "cli/display.h"
#include "cli/image_calls.h"

namespace dsec::cli {
namespace {

Result<json::array> list_sandboxes(Api& api, const ListOptions& options) {
  http::Fields filter{{"limit", "1000"}};
  if (options.job) {
    filter.emplace_back("job", *options.job);
  }
  if (options.key) {
    filter.emplace_back("key", *options.key);
  }
  if (options.state || options.all) {
    filter.emplace_back("state", options.state.value_or("all"));
  }
  for (const std::string& label : options.labels) {
    filter.emplace_back("label", label);
  }

  json::array sandboxes;
  std::set<std::string> unreachable;
  Call call{"GET", {"sandboxes"}, filter};
  while (true) {
    DSEC_TRY(page, api.call(call));
    for (const json::value& sandbox : array_at(page, "sandboxes")) {
      if (sandbox.is_object()) {
        sandboxes.push_back(sandbox);
      }
    }
    for (const std::string& node : texts_at(page, "unreachable_nodes")) {
      if (unreachable.insert(node).second) {
        notify(
            cat("warning: node ", quote(node), " does not answer, so its sandboxes are left out"));
      }
    }
    const std::string cursor = text_at(page, "next_cursor");
    if (cursor.empty()) {
      break;
    }
    call.query = filter;
    call.query.emplace_back("cursor", cursor);
  }
  // A cluster's pages come node by node.
  std::ranges::stable_sort(sandboxes, [](const json::value& one, const json::value& other) {
    return text_at(one.get_object(), "created_at") < text_at(other.get_object(), "created_at");
  });
  return sandboxes;
}

Row row_for(const json::object& sandbox) {
  std::string state = text_at(sandbox, "state");
  if (const std::string reason = text_at(sandbox, "stop_reason"); !reason.empty()) {
    state += cat(" (", reason, ")");
  }
  std::string labels;
  const json::object& all_labels = object_at(sandbox, "labels");
  for (const auto& label : all_labels) {
    labels += cat(labels.empty() ? "" : ",", label.key(), '=', text_at(all_labels, label.key()));
  }
  return {text_at(sandbox, "id"),
          state,
          text_at(sandbox, "backend"),
          text_at(sandbox, "image"),
          format_time(text_at(sandbox, "created_at")),
          text_at(sandbox, "node"),
          text_at(sandbox, "project"),
          text_at(sandbox, "job"),
          labels};
}

std::string quote_for_shell(std::string_view text) {
  std::string quoted = "'";
  for (const char letter : text) {
    quoted += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  }
  return quoted + "'";
}

}  // namespace

Result<> create_command(Api& api, const SandboxOptions& options) {
  SandboxOptions keyed = options;
  keyed.key = options.key.value_or(unique_name());
  DSEC_TRY(id, create_sandbox(api, keyed));
  return print(printable(id) + '\n');
}

Result<> ps_command(Api& api, const ListOptions& options) {
  DSEC_TRY(sandboxes, list_sandboxes(api, options));
  if (options.json) {
    return print(to_text(std::move(sandboxes)) + '\n');
  }
  std::vector<Row> rows;
  if (!options.quiet) {
    rows.push_back(
        {"ID", "STATE", "BACKEND", "IMAGE", "CREATED (UTC)", "NODE", "PROJECT", "JOB", "LABELS"});
  }
  for (const json::value& sandbox : sandboxes) {
    const json::object& fields = sandbox.get_object();
    rows.push_back(options.quiet ? Row{text_at(fields, "id")} : row_for(fields));
  }
  if (!options.quiet) {
    drop_uniform_column(rows, "NODE");
    drop_uniform_column(rows, "PROJECT");
  }
  return print(format_table(rows));
}

Result<> rm_command(Api& api, const RemoveOptions& options) {
  if (options.ids.empty() && !options.job) {
    return fail(Code::invalid_request, "give the ids of sandboxes, or --job; see \"dsec ps\"");
  }
  std::vector<Call> calls;
  calls.reserve(options.ids.size() + 1);
  for (const std::string& id : options.ids) {
    calls.push_back({"DELETE", {"sandboxes", id}});
  }
  if (options.job) {
    calls.push_back({"DELETE", {"jobs", *options.job}});
  }
  return call_each(api, calls);
}

Result<> snapshot_command(Api& api, const SnapshotOptions& options) {
  json::object body{{"name", options.name},
                    {"replace", options.replace},
                    {"keep_traces", options.keep_traces},
                    {"step", unique_name()}};
  body["exclude"] = json::array(options.exclude.begin(), options.exclude.end());
  DSEC_TRY(image, api.call({.method = "POST",
                            .path = {"sandboxes", options.sandbox_id, "snapshot"},
                            .json = std::move(body),
                            .patience = kImagePatience}));
  for (const std::string& warning : texts_at(image, "warnings")) {
    notify("warning: " + warning);
  }
  return print_reference(image);
}

Result<> env_command(const Credentials& credentials) {
  std::string urls;
  for (const std::string& url : credentials.urls) {
    urls += cat(urls.empty() ? "" : ",", url);
  }
  return print(cat("export DSEC_URL=", quote_for_shell(urls),
                   "\nexport DSEC_API_KEY=", quote_for_shell(credentials.api_key), '\n'));
}

}  // namespace dsec::cli
