// dsec image verify and warm, dsec gc, and dsec store status.
#include "cli/display.h"
#include "cli/image_calls.h"
#include "cli/import_list.h"

namespace dsec::cli {
namespace {

// Goes on past a failure, unless the next name would fare no better.
Result<> for_each_name(const std::vector<std::string>& names, std::string_view failed_to,
                       const std::function<Result<>(const std::string&)>& act) {
  size_t failures = 0;
  for (const std::string& name : names) {
    auto done = act(name);
    if (done) {
      continue;
    }
    const Error& error = done.error();
    if (names.size() == 1 || is_connection_failure(error) || error.code == Code::unauthenticated) {
      return done;
    }
    notify(cat(name, ": ", error.message));
    ++failures;
  }
  if (failures > 0) {
    return fail(Code::invalid_request, failures, " of ", names.size(), ' ', failed_to);
  }
  return {};
}

Result<> verify_one(Api& api, const std::string& name) {
  DSEC_TRY(last, post_with_progress(api, {"images", "verify"}, {{"name", name}}, name));
  if (array_at(last, "problems").empty()) {
    return print(printable(name) + ": ok\n");
  }
  for (const std::string& problem : texts_at(last, "problems")) {
    DSEC_CHECK(print(printable(cat(name, ": ", problem)) + '\n'));
  }
  return fail(Code::invalid_request, "the store's copy is damaged or unreadable");
}

Result<> warm_one(Api& api, const std::string& name, bool all) {
  DSEC_TRY(last, post_with_progress(api, {"images", "warm"}, {{"name", name}, {"all", all}}, name));
  std::string line = cat(name, ": fetched ", format_size(size_at(last, "fetched_bytes")), ", ",
                         format_size(size_at(last, "cached_bytes")), " cached");
  if (!all && !flag_at(last, "learned")) {
    line +=
        "; metadata only, since nothing has been learned for it yet (run a sandbox, or pass --all)";
  }
  return print(printable(line) + '\n');
}

std::string describe_collection(const json::object& result, bool dry_run) {
  std::string text = format_table({
      {dry_run ? "Layers to remove" : "Layers removed",
       cat(size_at(result, "removed_layers"), " (", format_size(size_at(result, "freed_bytes")),
           ')')},
      {dry_run ? "Layers to unmount" : "Layers unmounted",
       cat(size_at(result, "unmounted_layers"))},
      {dry_run ? "Cache to free" : "Cache freed",
       format_size(size_at(result, "cache_freed_bytes"))},
  });
  std::vector<Row> holders{{"ID", "NAME", "LAYERS"}};
  bool others_hold = false;
  for (const json::object& holder : objects_at(result, "holders")) {
    const bool is_this_node = flag_at(holder, "this_node");
    others_hold = others_hold || !is_this_node;
    holders.push_back({text_at(holder, "node"),
                       text_at(holder, "name") + (is_this_node ? " (this node)" : ""),
                       cat(size_at(holder, "layers"))});
  }
  if (holders.size() > 1) {
    text += cat("\nThese nodes keep layers that no name has:\n", format_table(holders),
                others_hold ? "If another node is gone for good, pass --forget-node ID.\n"
                            : "They can be removed once the sandboxes that use them have ended.\n");
  }
  return text;
}

}  // namespace

Result<> image_verify_command(Api& api, const ImageOptions& options) {
  std::vector<std::string> names = options.names;
  size_t damaged = 0;
  if (options.all) {
    DSEC_TRY(answer, list_images(api));
    damaged = array_at(answer, "damaged_records").size();
    for (const json::object& image : objects_at(answer, "images")) {
      names.push_back(text_at(image, "name"));
    }
  }
  DSEC_CHECK(for_each_name(names, "did not pass",
                           [&](const std::string& name) { return verify_one(api, name); }));
  return damaged == 0 ? ok() : fail(Code::invalid_request, "damaged records of names: ", damaged);
}

Result<> image_warm_command(Api& api, const ImageOptions& options) {
  std::vector<std::string> names = options.names;
  if (options.list) {
    DSEC_TRY(entries, read_import_list(*options.list, ListUse::names));
    for (const ListEntry& entry : entries) {
      names.push_back(entry.name);
    }
  }
  DSEC_TRY(store, api.call({"GET", {"store"}}));
  if (object_at(store, "cache").empty()) {
    return for_each_name(names, "were not found", [&](const std::string& name) -> Result<> {
      DSEC_CHECK(inspect_image(api, name));
      return print(printable(name) + ": already on the server's own disk\n");
    });
  }
  return for_each_name(names, "were not warmed",
                       [&](const std::string& name) { return warm_one(api, name, options.all); });
}

Result<> gc_command(Api& api, const GcOptions& options, bool as_json) {
  json::object body{{"dry_run", options.dry_run}, {"empty_cache", options.empty_cache}};
  set_if_given(body, "forget_node", options.forget_node);
  DSEC_TRY(result, post_with_progress(api, {"gc"}, std::move(body), "gc"));
  result.erase("event");
  return print(as_json ? to_text(result) + '\n' : describe_collection(result, options.dry_run));
}

Result<> store_status_command(Api& api, bool as_json) {
  DSEC_TRY(store, api.call({"GET", {"store"}}));
  if (as_json) {
    return print(to_text(store) + '\n');
  }
  std::vector<Row> rows{{"Location", text_at(store, "location")},
                        {"Shared", flag_at(store, "shared") ? "yes" : "no"},
                        {"Node", text_at(store, "node")},
                        {"Mounted layers", cat(size_at(store, "mounted_layers"))}};
  if (const json::object& cache = object_at(store, "cache"); !cache.empty()) {
    const auto size = [&](std::string_view name) { return format_size(size_at(cache, name)); };
    rows.push_back({"Cache", cat(size("used_bytes"), " of ", size("size_bytes"))});
    rows.push_back({"Read", size("read_bytes")});
    rows.push_back({"Fetched", size("fetched_bytes")});
    rows.push_back({"Fetches", cat(size_at(cache, "fetches"))});
    rows.push_back({"Failed reads", cat(size_at(cache, "failed_reads"))});
  }
  return print(format_table(rows));
}

}  // namespace dsec::cli
