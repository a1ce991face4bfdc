// A file of a sandbox, held by its inode. No link is followed, and no FIFO or device opened.
#pragma once

#include "image/bounds.h"
#include "image/entry.h"
#include "image/meter.h"
#include "os/fd.h"

namespace dsec::image {

class ErofsWriter;

class SandboxFile {
 public:
  // What is read through the merged root may come from a store, and fail with it.
  enum class Side { upper, merged };

  static Result<SandboxFile> root(int folder, Side side);

  // Nothing if the relative path is absent, passes through a link, or leads into another mount.
  Result<std::optional<SandboxFile>> find(const std::string& path) const;

  Side side() const { return side_; }
  const struct stat& status() const { return status_; }

  // In order. Each name is spent from the budget.
  Result<std::vector<std::string>> list(Budget& budget) const;
  Result<std::string> target() const;
  Result<Xattrs> xattrs() const;
  Result<Placement> copy_to(ErofsWriter& writer, Meter& meter) const;

 private:
  SandboxFile(Fd handle, Side side) : handle_(std::move(handle)), side_(side) {}

  static Result<SandboxFile> hold(Fd handle, Side side);
  Result<Fd> open_for_reading() const;

  Fd handle_;
  Side side_;
  struct stat status_{};
};

}  // namespace dsec::image
