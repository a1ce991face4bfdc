#include "agent/fncall/drivers.h"

#include <sys/wait.h>

#include <csignal>

#include "agent/runtime/launch.h"
#include "os/process.h"

namespace dsec::agent {
namespace {

Result<> make_link(const protocol::Link& link) {
  DSEC_CHECK(make_directories(AT_FDCWD, link.path.substr(0, link.path.rfind('/') + 1), 0755));
  // A file that is mounted there is what the link would have led to.
  if (unlink(link.path.c_str()) < 0 && errno == EBUSY) {
    return {};
  }
  DSEC_SYS(symlink(link.target.c_str(), link.path.c_str()), "link ", link.path);
  return {};
}

// The image's own ldconfig, since it must suit the image's loader. It also makes the links by
// which programs know a library, such as libcuda.so.1.
Result<bool> update_loader_cache(Bench& bench, const std::vector<std::string>& folders) {
  std::vector<std::string> argv = {"/sbin/ldconfig"};
  argv.insert(argv.end(), folders.begin(), folders.end());
  DSEC_TRY(streams, Spare::make());
  // Into a file, so that it never waits for its warnings to be read.
  streams.out.writer.reset(fcntl(streams.input.get(), F_DUPFD_CLOEXEC, 0));
  streams.err.writer.reset(fcntl(streams.input.get(), F_DUPFD_CLOEXEC, 0));
  DSEC_TRY(pid, start_as_root(bench, streams, argv, 1ULL << CAP_DAC_OVERRIDE));
  DSEC_TRY(pidfd, open_pidfd(pid));
  if (!wait_for_exit(pidfd.get(), 60s)) {
    return fail(Code::internal, "ldconfig does not end");
  }
  int status = 0;
  DSEC_SYS(waitpid(pid, &status, 0), "wait for ldconfig");
  return status == 0 && access("/etc/ld.so.cache", F_OK) == 0;
}

void add_to_library_path(std::vector<std::string>& env, const std::vector<std::string>& folders) {
  constexpr std::string_view kPrefix = "LD_LIBRARY_PATH=";
  std::string path;
  for (const std::string& entry : env) {
    if (entry.starts_with(kPrefix)) {
      path = entry.substr(kPrefix.size());
    }
  }
  for (const std::string& folder : folders) {
    path += cat(path.empty() ? "" : ":", folder);
  }
  set_variable(env, cat(kPrefix, path));
}

}  // namespace

Result<> set_up_drivers(Bench& bench, const protocol::Prepare& request) {
  for (const protocol::Link& link : request.links) {
    // /dev is read-only, and its links only give display devices second names.
    if (!link.path.starts_with("/dev/")) {
      DSEC_CHECK(make_link(link));
    }
  }
  if (request.library_folders.empty()) {
    return {};
  }
  DSEC_TRY(cached, update_loader_cache(bench, request.library_folders));
  if (!cached) {
    add_to_library_path(bench.env, request.library_folders);
  }
  return {};
}

}  // namespace dsec::agent
