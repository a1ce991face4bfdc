#include "cli/build_storage.h"

#include <sys/file.h>
#include <sys/mman.h>

#include "base/crypto.h"
#include "cli/credentials.h"
#include "cli/supervised.h"
#include "os/file.h"
#include "os/tree.h"

namespace dsec::cli {
namespace {

constexpr unsigned kMostBuilds = 256;
constexpr int kNoInterrupt = -1;

Result<std::string> cache_folder() {
  if (const std::string cache = environment_value("XDG_CACHE_HOME"); cache.starts_with('/')) {
    return cache + "/dsec/build";
  }
  if (const std::string home = environment_value("HOME"); home.starts_with('/')) {
    return home + "/.cache/dsec/build";
  }
  return fail(Code::invalid_request, "set HOME or XDG_CACHE_HOME: builds keep their files there");
}

Result<> run(const SupervisedProgram& program, int interrupt) {
  DSEC_TRY(exit_code, run_supervised(program, interrupt));
  if (exit_code == kProgramMissing && program.output != STDERR_FILENO) {
    return fail(Code::unsupported, program.argv[0],
                " is not installed on this machine; install it");
  }
  if (exit_code != 0) {
    return fail(Code::invalid_request, program.argv[0], " failed with exit code ", exit_code);
  }
  return {};
}

}  // namespace

Result<BuildStorage> BuildStorage::claim() {
  DSEC_TRY(cache, cache_folder());
  for (unsigned number = 0; number < kMostBuilds; ++number) {
    std::string folder = cat(cache, '/', number);
    // Nobody else may reach the images' setuid programs.
    DSEC_CHECK(make_directories(AT_FDCWD, folder, 0700));
    DSEC_TRY(lock, open_at(AT_FDCWD, folder + "/lock", O_RDWR | O_CREAT, 0600));
    if (flock(lock.get(), LOCK_EX | LOCK_NB) == 0) {
      return BuildStorage(std::move(folder), std::move(lock));
    }
    if (errno != EWOULDBLOCK) {
      return fail_errno("lock ", folder, " (XDG_CACHE_HOME moves it)");
    }
  }
  return fail(Code::no_capacity, kMostBuilds, " builds are running; wait for one to end");
}

Result<> BuildStorage::prepare() {
  DSEC_CHECK(remove(work_path("")));
  DSEC_CHECK(make_directories(AT_FDCWD, work_path("tmp"), 0700));
  const std::string chosen = environment_value("STORAGE_DRIVER");
  driver_ = chosen == "vfs" ? chosen : "overlay";
  // Overlay can't lie on overlay, as in most containers, nor on NFS.
  if (!capture(buildah_command({"rm", "--all"}), Errors::hidden, kNoInterrupt)) {
    DSEC_CHECK(remove(driver_folder()));
    driver_ = "vfs";
    if (auto tried = ask_buildah({"rm", "--all"}, kNoInterrupt); !tried) {
      driver_.clear();
      return Failure(tried.error());
    }
  }
  return {};
}

Result<> BuildStorage::clean_up(uint64_t limit_bytes) const {
  if (!driver_.empty()) {
    const std::string images = folder_ + "/images";
    const bool is_tidy = ask_buildah({"rm", "--all"}, kNoInterrupt).has_value();
    const std::string usage =
        capture(as_owner({"du", "-sk", images}), Errors::hidden, kNoInterrupt).value_or("");
    const auto used_kib = parse_number<uint64_t>(usage.substr(0, usage.find('\t')));
    if (!is_tidy || !used_kib || *used_kib * kKiB > limit_bytes) {
      DSEC_CHECK(remove(images));
    }
  }
  DSEC_CHECK(remove(work_path("")));
  return remove_tree(AT_FDCWD, folder_ + "/unshare");
}

Result<> BuildStorage::buildah(std::vector<std::string> arguments, int interrupt) const {
  return run({buildah_command(std::move(arguments)), work_path("tmp")}, interrupt);
}

Result<std::string> BuildStorage::ask_buildah(std::vector<std::string> arguments,
                                              int interrupt) const {
  return capture(buildah_command(std::move(arguments)), Errors::shown, interrupt);
}

bool BuildStorage::has_image(const std::string& name) const {
  return capture(buildah_command({"images", "-q", name}), Errors::hidden, kNoInterrupt).has_value();
}

std::string BuildStorage::built_path(std::string_view digest) const {
  // Hashed, since it is the server's text.
  return cat(folder_, "/images/built/", sha256_hex(digest));
}

bool BuildStorage::has_built(std::string_view digest) const {
  return access(built_path(digest).c_str(), F_OK) == 0;
}

Result<> BuildStorage::note_built(std::string_view digest) const {
  DSEC_CHECK(make_directories(AT_FDCWD, folder_ + "/images/built", 0700));
  DSEC_CHECK(open_at(AT_FDCWD, built_path(digest), O_WRONLY | O_CREAT, 0600));
  return {};
}

std::vector<std::string> BuildStorage::buildah_command(std::vector<std::string> arguments) const {
  arguments.insert(arguments.begin(),
                   {"buildah", "--root=" + driver_folder(), "--runroot=" + work_path("run"),
                    "--storage-driver=" + driver_});
  return arguments;
}

// Without root, the images' files belong to subordinate ids, which only a user namespace can act
// as.
std::vector<std::string> BuildStorage::as_owner(std::vector<std::string> argv) const {
  if (geteuid() != 0) {
    const std::string spare = folder_ + "/unshare";  // It opens a storage, needed or not.
    argv.insert(argv.begin(), {"buildah", "--root=" + spare, "--runroot=" + spare,
                               "--storage-driver=vfs", "unshare", "--"});
  }
  return argv;
}

Result<std::string> BuildStorage::capture(std::vector<std::string> argv, Errors errors,
                                          int interrupt) const {
  DSEC_TRY(output, own_fd(memfd_create("output", MFD_CLOEXEC), "make a memfd"));
  DSEC_TRY(nowhere, open_at(AT_FDCWD, "/dev/null", O_WRONLY));
  const int error_stream = errors == Errors::shown ? STDERR_FILENO : nowhere.get();
  DSEC_CHECK(run({std::move(argv), work_path("tmp"), output.get(), error_stream, work_path("")},
                 interrupt));
  DSEC_SYS(lseek(output.get(), 0, SEEK_SET), "read a program's output");
  DSEC_TRY(text, read_all(output.get(), kMiB));
  return std::string(trim(text));
}

Result<> BuildStorage::remove(const std::string& path) const {
  if (access(path.c_str(), F_OK) < 0 || remove_tree(AT_FDCWD, path)) {
    return {};
  }
  return run({as_owner({"rm", "-rf", "--one-file-system", path}), folder_}, kNoInterrupt);
}

}  // namespace dsec::cli
