#include "cli/file_stream.h"

#include <sys/stat.h>

#include <cstdio>

#include "base/scope_exit.h"
#include "os/file.h"

namespace dsec::cli {

Result<Fd> make_temporary_file() {
  const char* given = std::getenv("TMPDIR");
  const std::string folder = given != nullptr && *given != '\0' ? given : "/tmp";
  std::string path = folder + "/dsec-XXXXXX";
  Fd file(mkostemp(path.data(), O_CLOEXEC));
  DSEC_SYS(file.get(), "make a temporary file in ", folder, " (TMPDIR names another folder)");
  unlink(path.c_str());
  return file;
}

Result<> send_file(int file, const http::BodySink& sink) {
  std::vector<char> buffer(256 * kKiB);
  while (true) {
    const ssize_t count = TEMP_FAILURE_RETRY(read(file, buffer.data(), buffer.size()));
    DSEC_SYS(count, "read the source");
    if (count == 0) {
      return {};
    }
    DSEC_CHECK(sink({buffer.data(), static_cast<size_t>(count)}));
  }
}

Result<> receive_into(Api& api, int file, const std::string& name) {
  while (true) {
    DSEC_TRY(piece, api.read_some());
    if (piece.empty()) {
      return {};
    }
    if (auto written = write_all(file, piece); !written) {
      return fail_within(written.error(), name);
    }
  }
}

Result<> receive_as(Api& api, const std::string& path) {
  const std::string draft = cat(path.substr(0, path.rfind('/') + 1), ".dsec-", unique_name());
  DSEC_TRY(file, own_fd(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666),
                        "create ", path));
  ScopeExit remove_draft([&] { unlink(draft.c_str()); });
  struct stat old{};
  if (lstat(path.c_str(), &old) == 0 && S_ISREG(old.st_mode)) {
    DSEC_SYS(fchmod(file.get(), old.st_mode & 0777), "set the mode of ", path);
  }
  DSEC_CHECK(receive_into(api, file.get(), path));
  DSEC_SYS(rename(draft.c_str(), path.c_str()), "replace ", path);
  remove_draft.cancel();
  return {};
}

}  // namespace dsec::cli
