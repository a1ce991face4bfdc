// dsec image import, ls, inspect, rm and export, and dsec layer.
#include <sys/stat.h>

#include <csignal>
#include <filesystem>
#include <map>

#include "base/parallel.h"
#include "cli/display.h"
#include "cli/file_stream.h"
#include "cli/image_calls.h"
#include "cli/interrupts.h"
#include "os/file.h"

namespace dsec::cli {
namespace {

Row row_for(const json::object& image) {
  constexpr size_t kShortDigest = std::string_view("sha256:").size() + 12;
  return {text_at(image, "name"),
          text_at(image, "kind"),
          text_at(image, "digest").substr(0, kShortDigest),
          cat(array_at(image, "layer_digests").size()),
          format_size(size_at(image, "size_bytes")),
          format_time(text_at(image, "created_at")),
          text_at(image, "project"),
          text_at(image, "source")};
}

Result<> print_list(const std::vector<json::object>& images, bool as_json) {
  if (as_json) {
    return print(to_text(json::array(images.begin(), images.end())) + '\n');
  }
  std::vector<Row> rows{
      {"NAME", "KIND", "DIGEST", "LAYERS", "SIZE", "CREATED (UTC)", "PROJECT", "SOURCE"}};
  for (const json::object& image : images) {
    rows.push_back(row_for(image));
  }
  drop_uniform_column(rows, "PROJECT");
  return print(format_table(rows));
}

std::vector<Row> setting_rows(const json::object& image) {
  std::vector<Row> rows{{"Name", text_at(image, "name")},
                        {"Kind", text_at(image, "kind")},
                        {"Digest", text_at(image, "digest")},
                        {"Size", format_size(size_at(image, "size_bytes"))},
                        {"Created (UTC)", format_time(text_at(image, "created_at"))},
                        {"Source", text_at(image, "source")},
                        {"Workdir", text_at(image, "workdir")},
                        {"User", text_at(image, "user")}};
  for (const std::string& variable : texts_at(image, "env")) {
    rows.push_back({"Env", variable});
  }
  for (const std::string& digest : texts_at(image, "earlier_digests")) {
    rows.push_back({"Earlier digest", digest});
  }
  std::erase_if(rows, [](const Row& row) { return row.back().empty(); });
  return rows;
}

std::vector<Row> layer_rows(const json::object& image) {
  std::vector<Row> rows{{"LAYER (LOWEST FIRST)", "SIZE", "PREFETCH", "CACHED"}};
  for (const json::object& layer : objects_at(image, "layers")) {
    rows.push_back({text_at(layer, "digest"), format_size(size_at(layer, "size_bytes")),
                    format_size(size_at(layer, "prefetch_bytes")),
                    format_size(size_at(layer, "cached_bytes"))});
  }
  return rows;
}

Result<> export_into(Api& api, const std::string& name, int stream, const std::string& label) {
  if (isatty(stream) != 0) {
    return fail(Code::invalid_request, label, " is a terminal; name a file, or redirect it");
  }
  DSEC_CHECK(open_export(api, name));
  return receive_into(api, stream, label);
}

Result<> export_as(Api& api, const std::string& name, const std::string& file) {
  std::error_code error;
  const auto path =
      std::filesystem::weakly_canonical(std::filesystem::absolute(file, error), error);
  if (error) {
    return fail(Code::invalid_request, "write ", quote(file), ": ", error.message());
  }
  // Now, since the server may work for minutes before its first byte.
  DSEC_SYS(access(path.parent_path().c_str(), W_OK), "write in ", path.parent_path().string());
  DSEC_CHECK(open_export(api, name));
  return receive_as(api, path);
}

}  // namespace

Result<> import_command(Api& api, const ImportOptions& options) {
  DSEC_TRY(image, import_with_progress(api, options));
  return print_reference(image);
}

Result<> image_ls_command(Api& api, bool as_json) {
  DSEC_TRY(answer, list_images(api));
  return print_list(objects_at(answer, "images"), as_json);
}

Result<> layer_ls_command(Api& api, bool as_json) {
  DSEC_TRY(answer, list_images(api));
  std::vector<json::object> layers = objects_at(answer, "images");
  std::erase_if(layers, [](const auto& image) { return text_at(image, "kind") != "layer"; });
  return print_list(layers, as_json);
}

Result<> image_inspect_command(Api& api, const std::string& name, bool as_json) {
  DSEC_TRY(image, inspect_image(api, name));
  if (as_json) {
    return print(to_text(image) + '\n');
  }
  return print(cat(format_table(setting_rows(image)), '\n', format_table(layer_rows(image))));
}

// On a shared store each removal waits out a lease, so they go side by side. Those of one name
// keep their order.
Result<> image_rm_command(Api& api, const std::vector<std::string>& names) {
  constexpr size_t kRemovalsAtOnce = 64;
  std::map<std::string, std::vector<size_t>> by_name;
  for (size_t index = 0; index < names.size(); ++index) {
    by_name[names[index].substr(0, names[index].find('@'))].push_back(index);
  }
  std::vector<std::vector<size_t>> groups;
  groups.reserve(by_name.size());
  for (auto& [name, group] : by_name) {
    groups.push_back(std::move(group));
  }
  std::vector<std::string> refusals(names.size());
  const auto reached = in_parallel(groups.size(), kRemovalsAtOnce, [&](size_t group) -> Result<> {
    Api own = api.another(api.interrupt());
    for (const size_t index : groups[group]) {
      const auto answer = own.call({"DELETE", {"images"}, {{"name", names[index]}}});
      if (answer) {
        continue;
      }
      if (is_connection_failure(answer.error()) || answer.error().code == Code::unauthenticated) {
        return Failure(answer.error());
      }
      refusals[index] = answer.error().message + '\n';
    }
    return {};
  });
  std::string failures;
  for (const std::string& refusal : refusals) {
    failures += refusal;
  }
  failures += reached ? "" : reached.error().message;
  return failures.empty() ? ok() : fail(Code::invalid_request, failures);
}

Result<> layer_rm_command(Api& api, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    const auto found = inspect_image(api, name);
    if (found && text_at(*found, "kind") != "layer") {
      return fail(Code::invalid_request, quote(name),
                  " is an image, so nothing was removed; use \"dsec image rm\"");
    }
  }
  return image_rm_command(api, names);
}

Result<int> image_export_command(Api& api, const std::string& name, const std::string& file) {
  if (file == kStandardStream) {
    DSEC_CHECK(export_into(api, name, STDOUT_FILENO, "standard output"));
    return 0;
  }
  struct stat status{};
  if (stat(file.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    DSEC_TRY(stream, open_at(AT_FDCWD, file, O_WRONLY | O_NOCTTY));
    DSEC_CHECK(export_into(api, name, stream.get(), file));
    return 0;
  }
  DSEC_TRY(signals, catch_signals({SIGHUP, SIGINT, SIGQUIT, SIGTERM}));
  Api interruptible = api.another(signals.get());
  return exit_code_after(export_as(interruptible, name, file), signals);
}

}  // namespace dsec::cli
