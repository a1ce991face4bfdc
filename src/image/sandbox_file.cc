#include "image/sandbox_file.h"

#include <dirent.h>
#include <linux/openat2.h>
#include <sys/syscall.h>

#include <algorithm>

#include "image/erofs_writer.h"
#include "image/host_file.h"
#include "os/file.h"

namespace dsec::image {
namespace {

using Side = SandboxFile::Side;

Error blame(Error error, Side side) {
  // What EROFS, and a file system that holds a layer, answer when its bytes cannot be had.
  constexpr int kStoreErrors[] = {EIO, EUCLEAN, EBADMSG, ENOTCONN, ECONNABORTED, ETIMEDOUT, ESTALE};
  if (side == Side::merged && std::ranges::count(kStoreErrors, error.os_error) > 0) {
    error.code = Code::store_unavailable;
  } else if (error.os_error == E2BIG) {
    error.code = Code::too_large;
  } else if (error.os_error == EWOULDBLOCK) {
    error.code = Code::invalid_request;
    error.message = "a process in the sandbox holds a lease on it; end that process";
  }
  return error;
}

template <class T>
Result<T> blamed(Result<T> result, Side side) {
  if (!result) {
    return Failure(blame(std::move(result.error()), side));
  }
  return result;
}

Failure failed(std::string_view what, Side side) {
  return Failure(blame(fail_errno(what).value(), side));
}

// Tells a failure to read the file from a failure to write the layer.
class BlamedContent : public FileContent {
 public:
  BlamedContent(FileContent& content, Side side) : content_(content), side_(side) {}
  Result<Piece> read() override { return blamed(content_.read(), side_); }

 private:
  FileContent& content_;
  Side side_;
};

}  // namespace

Result<SandboxFile> SandboxFile::hold(Fd handle, Side side) {
  SandboxFile file(std::move(handle), side);
  if (fstat(file.handle_.get(), &file.status_) < 0) {
    return failed("stat", side);
  }
  return file;
}

Result<SandboxFile> SandboxFile::root(int folder, Side side) {
  DSEC_TRY(handle, own_fd(fcntl(folder, F_DUPFD_CLOEXEC, 0), "hold the sandbox's root"));
  return hold(std::move(handle), side);
}

Result<std::optional<SandboxFile>> SandboxFile::find(const std::string& path) const {
  const open_how how{.flags = O_PATH | O_NOFOLLOW | O_CLOEXEC,
                     .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV};
  const long number = syscall(SYS_openat2, handle_.get(), path.c_str(), &how, sizeof how);
  if (number < 0) {
    constexpr int kAbsent[] = {ENOENT, ENOTDIR, ELOOP, EXDEV, ENAMETOOLONG};
    if (std::ranges::count(kAbsent, errno) > 0) {
      return std::nullopt;
    }
    return failed("look up", side_);
  }
  DSEC_TRY(file, hold(Fd(static_cast<int>(number)), side_));
  return std::move(file);
}

// Without O_NONBLOCK, a lease that the sandbox holds would make this wait.
Result<Fd> SandboxFile::open_for_reading() const {
  const std::string path = cat("/proc/self/fd/", handle_.get());
  return blamed(open_at(AT_FDCWD, path, O_RDONLY | O_NOATIME | O_NONBLOCK), side_);
}

Result<std::vector<std::string>> SandboxFile::list(Budget& budget) const {
  DSEC_TRY(folder, open_for_reading());
  std::vector<std::string> names;
  alignas(dirent64) char buffer[8192];
  while (const ssize_t size = getdents64(folder.get(), buffer, sizeof buffer)) {
    if (size < 0) {
      return failed("list", side_);
    }
    for (ssize_t offset = 0; offset < size;) {
      const auto* entry = reinterpret_cast<const dirent64*>(buffer + offset);
      offset += entry->d_reclen;
      if (const std::string_view name = entry->d_name; name != "." && name != "..") {
        DSEC_CHECK(spend(budget, 1, name.size()));
        names.emplace_back(name);
      }
    }
  }
  std::ranges::sort(names);
  return names;
}

Result<std::string> SandboxFile::target() const {
  return blamed(read_link_target(handle_.get()), side_);
}

Result<Xattrs> SandboxFile::xattrs() const { return blamed(read_xattrs(handle_.get()), side_); }

Result<Placement> SandboxFile::copy_to(ErofsWriter& writer, Meter& meter) const {
  const auto size = static_cast<uint64_t>(status_.st_size);
  if (size == 0) {
    return Placement{};
  }
  DSEC_TRY(file, open_for_reading());
  HostContent content(std::move(file), size, meter);
  BlamedContent blamed_content(content, side_);
  return writer.add_file(size, blamed_content);
}

}  // namespace dsec::image
