// dsec cp.
#include <sys/stat.h>

#include <cstdio>

#include "cli/api_client.h"
#include "cli/commands.h"
#include "cli/display.h"
#include "cli/file_stream.h"
#include "cli/tar.h"
#include "os/file.h"

namespace dsec::cli {
namespace {

struct Remote {
  std::string sandbox;
  std::string path;
  std::optional<std::string> user;

  Call call(std::string method, std::string route) const {
    Call made{std::move(method), {"sandboxes", sandbox, std::move(route)}, {{"path", path}}};
    if (user) {
      made.query.emplace_back("user", *user);
    }
    return made;
  }
};

// As for scp, a slash before the colon makes it a local path.
std::optional<Remote> parse_remote(const std::string& text, const CopyOptions& options) {
  const size_t colon = text.find(':');
  if (colon == 0 || colon == std::string::npos || text.find('/') < colon) {
    return std::nullopt;
  }
  const std::string path = text.substr(colon + 1);
  return Remote{text.substr(0, colon), path.empty() ? "." : path, options.user};
}

// Where `source` goes when it is copied into `folder`. "DIR/." stands for DIR's content.
std::string path_inside(const std::string& folder, std::string_view source) {
  while (source.ends_with('/')) {
    source.remove_suffix(1);
  }
  const std::string_view name = source.substr(source.rfind('/') + 1);
  if (name.empty() || name == "." || name == "..") {
    return folder;
  }
  return cat(folder, folder.ends_with('/') ? "" : "/", name);
}

void report_skipped(const std::string& name) {
  notify(cat("left out ", quote(name), ", which is not a file, folder or link"));
}

// Asks for it as an archive and hangs up, which needs no program in the image.
Result<bool> is_remote_folder(Api& api, const Remote& remote) {
  const auto opened = api.open(remote.call("GET", "folders"));
  if (opened) {
    api.hang_up();
    return true;
  }
  const Code code = opened.error().code;
  if (code == Code::not_found || code == Code::invalid_request || code == Code::forbidden) {
    return false;
  }
  return Failure(opened.error());
}

Result<> upload(Api& api, const std::string& source, Remote remote) {
  const bool from_input = source == kStandardStream;
  DSEC_TRY(file, from_input ? own_fd(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0), "use standard input")
                            : open_at(AT_FDCWD, source, O_RDONLY));
  struct stat status{};
  DSEC_SYS(fstat(file.get(), &status), "look at ", source);
  const bool is_folder = S_ISDIR(status.st_mode);

  if (!from_input) {
    DSEC_TRY(exists, is_remote_folder(api, remote));
    if (exists || (!is_folder && remote.path.ends_with('/'))) {
      remote.path = path_inside(remote.path, source);
    }
  }
  Call call = remote.call("PUT", is_folder ? "folders" : "files");
  if (S_ISREG(status.st_mode) && !from_input) {
    char mode[8];
    std::snprintf(mode, sizeof mode, "%03o", status.st_mode & 0777);
    call.query.emplace_back("mode", mode);
  }
  const int descriptor = file.get();
  call.write_body = [&](const http::BodySink& sink) {
    return is_folder ? pack_folder(descriptor, sink, report_skipped) : send_file(descriptor, sink);
  };
  DSEC_CHECK(api.call(call));
  return {};
}

bool is_local_folder(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode);
}

Result<> receive_file(Api& api, const Remote& remote, const std::string& destination) {
  if (destination == kStandardStream) {
    return receive_into(api, STDOUT_FILENO, "standard output");
  }
  if (is_local_folder(destination) || destination.ends_with('/')) {
    return receive_as(api, path_inside(destination, remote.path));
  }
  // What the user names outright is written through: /dev/null, a pipe, a link.
  struct stat status{};
  if (lstat(destination.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    DSEC_TRY(file, open_at(AT_FDCWD, destination, O_WRONLY | O_TRUNC));
    return receive_into(api, file.get(), destination);
  }
  return receive_as(api, destination);
}

Result<> receive_folder(Api& api, const Remote& remote, const std::string& destination) {
  if (destination == kStandardStream) {
    return receive_into(api, STDOUT_FILENO, "standard output");
  }
  const std::string path =
      is_local_folder(destination) ? path_inside(destination, remote.path) : destination;
  if (mkdir(path.c_str(), 0777) < 0 && errno != EEXIST) {
    return fail_errno("make folder ", path);
  }
  // A link with that name inside the destination may come from an earlier, hostile copy.
  const int follow = path == destination ? 0 : O_NOFOLLOW;
  DSEC_TRY(folder, open_at(AT_FDCWD, path, O_PATH | O_DIRECTORY | follow));
  return unpack_folder([&] { return api.read_some(); }, folder.get(), report_skipped);
}

Result<> download(Api& api, const Remote& remote, const std::string& destination) {
  auto as_file = api.open(remote.call("GET", "files"));
  if (as_file) {
    return receive_file(api, remote, destination);
  }
  if (as_file.error().code != Code::invalid_request) {
    return as_file;
  }
  auto as_folder = api.open(remote.call("GET", "folders"));
  if (!as_folder) {
    return as_folder.error().code == Code::invalid_request ? as_file : as_folder;
  }
  return receive_folder(api, remote, destination);
}

}  // namespace

Result<> cp_command(Api& api, const CopyOptions& options) {
  const auto from = parse_remote(options.source, options);
  const auto to = parse_remote(options.destination, options);
  if (from.has_value() == to.has_value()) {
    return fail(Code::invalid_request,
                "exactly one of the paths must be ID:PATH; write a local name with a colon as "
                "./NAME");
  }
  return from ? download(api, *from, options.destination) : upload(api, options.source, *to);
}

}  // namespace dsec::cli
