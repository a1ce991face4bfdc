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

// Tells a failure to read the file from a failure to write the layer.
class BlamedContent : public FileContent {
 public:
  BlamedContent(std::unique_ptr<FileContent> content, Side side)
      : content_(std::move(content)), side_(side) {}
  Result<Piece> read() override { return blamed(content_->read(), side_); }

 private:
  std::unique_ptr<FileContent> content_;
  Side side_;
};

Result<SandboxFile> hold(Fd handle, Side side);

class HostSource final : public SandboxFile::Source {
 public:
  HostSource(Fd handle, Side side, uint64_t size)
      : handle_(std::move(handle)), side_(side), size_(size) {}

  Result<std::optional<SandboxFile>> find(const std::string& path) const override {
    const open_how how{.flags = O_PATH | O_NOFOLLOW | O_CLOEXEC,
                       .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV};
    const long number = syscall(SYS_openat2, handle_.get(), path.c_str(), &how, sizeof how);
    if (number < 0) {
      constexpr int kAbsent[] = {ENOENT, ENOTDIR, ELOOP, EXDEV, ENAMETOOLONG};
      if (std::ranges::count(kAbsent, errno) > 0) {
        return std::nullopt;
      }
      return fail_errno("look up");
    }
    DSEC_TRY(file, hold(Fd(static_cast<int>(number)), side_));
    return std::move(file);
  }

  Result<std::vector<std::string>> list(Budget& budget) const override {
    DSEC_TRY(folder, open_for_reading());
    std::vector<std::string> names;
    alignas(dirent64) char buffer[8192];
    while (const ssize_t size = getdents64(folder.get(), buffer, sizeof buffer)) {
      DSEC_SYS(size, "list");
      for (ssize_t offset = 0; offset < size;) {
        const auto* entry = reinterpret_cast<const dirent64*>(buffer + offset);
        offset += entry->d_reclen;
        if (const std::string_view name = entry->d_name; name != "." && name != "..") {
          DSEC_CHECK(spend(budget, 1, name.size()));
          names.emplace_back(name);
        }
      }
    }
    return names;
  }

  Result<std::string> target() const override { return read_link_target(handle_.get()); }
  Result<Xattrs> xattrs() const override { return read_xattrs(handle_.get()); }

  Result<std::unique_ptr<FileContent>> open(Meter& meter) const override {
    DSEC_TRY(file, open_for_reading());
    return std::make_unique<HostContent>(std::move(file), size_, meter);
  }

 private:
  // Without O_NONBLOCK, a lease that the sandbox holds would make this wait.
  Result<Fd> open_for_reading() const {
    const std::string path = cat("/proc/self/fd/", handle_.get());
    return open_at(AT_FDCWD, path, O_RDONLY | O_NOATIME | O_NONBLOCK);
  }

  Fd handle_;
  Side side_;
  uint64_t size_;
};

Result<SandboxFile> hold(Fd handle, Side side) {
  struct stat status{};
  DSEC_SYS(fstat(handle.get(), &status), "stat");
  const auto size = static_cast<uint64_t>(status.st_size);
  return SandboxFile(std::make_unique<HostSource>(std::move(handle), side, size), side, status);
}

}  // namespace

Result<SandboxFile> SandboxFile::root(int folder, Side side) {
  DSEC_TRY(handle, own_fd(fcntl(folder, F_DUPFD_CLOEXEC, 0), "hold the sandbox's root"));
  return blamed(hold(std::move(handle), side), side);
}

Result<std::optional<SandboxFile>> SandboxFile::find(const std::string& path) const {
  return blamed(source_->find(path), side_);
}

Result<std::vector<std::string>> SandboxFile::list(Budget& budget) const {
  DSEC_TRY(names, blamed(source_->list(budget), side_));
  std::ranges::sort(names);
  names.erase(std::ranges::unique(names).begin(), names.end());
  return std::move(names);
}

Result<std::string> SandboxFile::target() const { return blamed(source_->target(), side_); }

Result<Xattrs> SandboxFile::xattrs() const { return blamed(source_->xattrs(), side_); }

Result<std::unique_ptr<FileContent>> SandboxFile::open(Meter& meter) const {
  DSEC_TRY(content, blamed(source_->open(meter), side_));
  return std::make_unique<BlamedContent>(std::move(content), side_);
}

Result<Placement> SandboxFile::copy_to(ErofsWriter& writer, Meter& meter) const {
  const auto size = static_cast<uint64_t>(status_.st_size);
  if (size == 0) {
    return Placement{};
  }
  DSEC_TRY(content, open(meter));
  return writer.add_file(size, *content);
}

}  // namespace dsec::image
