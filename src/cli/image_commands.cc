// dsec image import, ls and rm.
#include <climits>

#include "cli/api_client.h"
#include "cli/display.h"
#include "cli/import_source.h"

namespace dsec::cli {
namespace {

// A stage may report nothing for as long as it lasts.
constexpr Duration kImportPatience = 1h;

uint64_t size_at(const json::object& object, std::string_view name) {
  return static_cast<uint64_t>(number_at(object, name).value_or(0));
}

// Gives the image.
Result<json::object> follow_import(Api& api) {
  Progress progress;
  while (true) {
    DSEC_TRY(event, api.read_event());
    const std::string kind = text_at(event, "event");
    if (kind == "progress") {
      progress.show(text_at(event, "stage"), size_at(event, "done_bytes"),
                    size_at(event, "total_bytes"));
    } else if (kind == "done") {
      return object_at(event, "image");
    } else if (kind == "error") {
      return Failure(error_in(event));
    }
  }
}

Row row_for(const json::object& image) {
  constexpr size_t kShortDigest = std::string_view("sha256:").size() + 12;
  return {text_at(image, "name"),
          text_at(image, "digest").substr(0, kShortDigest),
          cat(array_at(image, "layer_digests").size()),
          format_size(size_at(image, "size_bytes")),
          format_time(text_at(image, "created_at")),
          text_at(image, "source")};
}

}  // namespace

Result<> image_import_command(Api& api, const ImportOptions& options) {
  char directory[PATH_MAX];
  if (getcwd(directory, sizeof directory) == nullptr) {
    return fail_errno("find the current folder");
  }
  json::object body{{"source", absolute_source(options.source, directory)},
                    {"name", options.name},
                    {"replace", options.replace},
                    {"tls_verify", options.tls_verify}};
  DSEC_TRY(auth, find_registry_auth(options));
  if (!auth.empty()) {
    body["registry_auth"] = auth;
  }
  DSEC_CHECK(api.open({.method = "POST",
                       .path = {"images"},
                       .json = std::move(body),
                       .patience = kImportPatience}));
  DSEC_TRY(image, follow_import(api));
  return print(printable(cat(text_at(image, "name"), '@', text_at(image, "digest"))) + '\n');
}

Result<> image_ls_command(Api& api, bool as_json) {
  DSEC_TRY(answer, api.call({"GET", {"images"}}));
  const json::array& images = array_at(answer, "images");
  if (as_json) {
    return print(to_text(images) + '\n');
  }
  std::vector<Row> rows{{"NAME", "DIGEST", "LAYERS", "SIZE", "CREATED (UTC)", "SOURCE"}};
  for (const json::value& image : images) {
    if (image.is_object()) {
      rows.push_back(row_for(image.get_object()));
    }
  }
  return print(format_table(rows));
}

Result<> image_rm_command(Api& api, const std::vector<std::string>& names) {
  std::vector<Call> calls;
  calls.reserve(names.size());
  for (const std::string& name : names) {
    calls.push_back({"DELETE", {"images"}, {{"name", name}}});
  }
  return call_each(api, calls);
}

}  // namespace dsec::cli
