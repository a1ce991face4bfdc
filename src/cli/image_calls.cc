#include "cli/image_calls.h"

#include <sys/stat.h>

#include "cli/display.h"
#include "cli/file_stream.h"
#include "cli/import_source.h"
#include "cli/tar.h"
#include "os/file.h"

namespace dsec::cli {
namespace {

// Without its errno, which would pass for that of a lost connection.
Failure local_failure(const Error& error) { return fail(Code::invalid_request, error.message); }

const char* route_of(const ImportOptions& options) {
  return options.is_layer ? "layers" : "images";
}

Result<> open_by_reference(Api& api, const ImportOptions& options) {
  DSEC_TRY(directory, current_folder());
  json::object body{{"source", absolute_source(options.source, directory)},
                    {"name", options.name},
                    {"replace", options.replace}};
  if (options.is_layer) {
    set_if_given(body, "at", options.at);
  } else {
    body["tls_verify"] = options.tls_verify;
    const auto auth = find_registry_auth(options);
    if (!auth) {
      return local_failure(auth.error());
    }
    if (!auth->empty()) {
      body["registry_auth"] = *auth;
    }
  }
  return api.open({.method = "POST",
                   .path = {route_of(options)},
                   .json = std::move(body),
                   .patience = kImagePatience,
                   .retry_for = options.server_wait});
}

Result<Fd> open_local(const std::string& source) {
  if (source == kStandardStream) {
    if (isatty(STDIN_FILENO) != 0) {
      return fail(Code::invalid_request, "standard input is a terminal; pipe a tar into it");
    }
    return own_fd(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0), "use standard input");
  }
  if (!is_path_source(source)) {
    return fail(Code::invalid_request, quote(source),
                " cannot be uploaded; try: docker save REF | dsec image import - NAME");
  }
  const std::string_view scheme = saved_image_scheme(source);
  const std::string path = source.substr(scheme.size());
  auto file = open_at(AT_FDCWD, path, O_RDONLY);
  if (!file && !scheme.empty() && path.find(':') != std::string::npos) {
    file.error().message += "; an upload takes no :TAG, so save that image alone";
  }
  return file;
}

Result<> open_by_upload(Api& api, const ImportOptions& options, const StageSink& report) {
  auto file = open_local(options.source);
  if (!file) {
    return local_failure(file.error());
  }
  struct stat status{};
  DSEC_SYS(fstat(file->get(), &status), "look at ", options.source);
  const auto size = static_cast<uint64_t>(S_ISREG(status.st_mode) ? status.st_size : 0);

  Call call{.method = "PUT",
            .path = {route_of(options), "archive"},
            .query = {{"name", options.name}, {"replace", options.replace ? "true" : "false"}},
            .patience = kImagePatience,
            .retry_for = options.server_wait};
  if (options.at) {
    call.query.emplace_back("at", *options.at);
  }
  if (options.source != kStandardStream) {
    DSEC_TRY(directory, current_folder());
    call.query.emplace_back(
        "source", to_utf8(options.label.value_or(absolute_source(options.source, directory))));
  }
  call.write_body = [&](const http::BodySink& sink) -> Result<> {
    uint64_t done = 0;
    Result<> sent;
    const auto counted = [&](std::string_view piece) {
      report("uploading", done, size);
      done += piece.size();
      sent = sink(piece);
      return sent;
    };
    auto written = S_ISDIR(status.st_mode) ? pack_root(std::move(*file), counted)
                                           : send_file(file->get(), counted);
    return written || !sent ? written : local_failure(written.error());
  };
  return api.open(call);
}

// Standard input or a pipe, which only this process can read.
bool is_stream(const std::string& source) {
  struct stat status{};
  return source == kStandardStream ||
         (stat(source.c_str(), &status) == 0 && S_ISFIFO(status.st_mode));
}

Result<> open_import(Api& api, const ImportOptions& options, const StageSink& report) {
  if (options.source.empty()) {
    return fail(Code::invalid_request, "the source is empty; the current folder is \".\"");
  }
  const bool is_path = is_path_source(options.source);
  const bool is_local = is_path || options.source.starts_with(kDaemonScheme);
  if (!is_local || !(options.upload || is_stream(options.source))) {
    auto opened = open_by_reference(api, options);
    if (opened || !is_path || opened.error().code != Code::forbidden) {
      return opened;
    }
  }
  return open_by_upload(api, options, report);
}

}  // namespace

Result<json::object> follow_events(Api& api, const StageSink& report) {
  while (true) {
    DSEC_TRY(event, api.read_event());
    const std::string kind = text_at(event, "event");
    if (kind == "progress") {
      report(text_at(event, "stage"), size_at(event, "done_bytes"), size_at(event, "total_bytes"));
    } else if (kind == "done") {
      return std::move(event);
    } else if (kind == "error") {
      return Failure(error_in(event));
    }
  }
}

Result<json::object> post_with_progress(Api& api, std::vector<std::string> path, json::object body,
                                        const std::string& label) {
  DSEC_CHECK(api.open({.method = "POST", .path = std::move(path), .json = std::move(body)}));
  // Most of these end at once, and then their result says enough.
  const Deadline quiet_until = after(1s);
  Progress progress;
  return follow_events(api, [&](std::string_view stage, uint64_t done, uint64_t total) {
    if (Clock::now() >= quiet_until) {
      progress.show(cat(label, ": ", stage), done, total);
    }
  });
}

Result<json::object> import_source(Api& api, const ImportOptions& options,
                                   const StageSink& report) {
  DSEC_CHECK(open_import(api, options, report));
  DSEC_TRY(last, follow_events(api, report));
  return object_at(last, "image");
}

Result<json::object> import_with_progress(Api& api, const ImportOptions& options) {
  Progress progress;
  return import_source(api, options, std::bind_front(&Progress::show, &progress));
}

Result<json::object> list_images(Api& api) {
  DSEC_TRY(answer, api.call({"GET", {"images"}}));
  for (const std::string& key : texts_at(answer, "damaged_records")) {
    notify(cat("a name is left out, since its record is damaged; import its image again with ",
               "--replace, or give the image up with \"dsec image rm ", key, '"'));
  }
  return std::move(answer);
}

Result<json::object> inspect_image(Api& api, const std::string& name) {
  return api.call({"GET", {"images", "inspect"}, {{"name", name}}});
}

Result<> open_export(Api& api, const std::string& name) {
  return api.open({.method = "GET",
                   .path = {"images", "archive"},
                   .query = {{"name", name}},
                   .patience = kImagePatience});
}

Result<> print_reference(const json::object& image) {
  return print(printable(cat(text_at(image, "name"), '@', text_at(image, "digest"))) + '\n');
}

}  // namespace dsec::cli
