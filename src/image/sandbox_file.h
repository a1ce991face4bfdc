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

  // Where a file is: under a folder of the host's, or in a guest.
  class Source {
   public:
    virtual ~Source() = default;
    virtual Result<std::optional<SandboxFile>> find(const std::string& path) const = 0;
    virtual Result<std::vector<std::string>> list(Budget& budget) const = 0;
    virtual Result<std::string> target() const = 0;
    virtual Result<Xattrs> xattrs() const = 0;
    virtual Result<std::unique_ptr<FileContent>> open(Meter& meter) const = 0;
  };

  SandboxFile(std::unique_ptr<Source> source, Side side, const struct stat& status)
      : source_(std::move(source)), side_(side), status_(status) {}

  static Result<SandboxFile> root(int folder, Side side);

  // Nothing if the relative path is absent, passes through a link, or leads into another mount.
  Result<std::optional<SandboxFile>> find(const std::string& path) const;

  Side side() const { return side_; }
  const struct stat& status() const { return status_; }

  // In order. Each name is spent from the budget.
  Result<std::vector<std::string>> list(Budget& budget) const;
  Result<std::string> target() const;
  Result<Xattrs> xattrs() const;
  // This file must outlive its content.
  Result<std::unique_ptr<FileContent>> open(Meter& meter) const;
  Result<Placement> copy_to(ErofsWriter& writer, Meter& meter) const;

 private:
  std::unique_ptr<Source> source_;
  Side side_;
  struct stat status_;
};

using OpenRoot = std::function<Result<SandboxFile>(SandboxFile::Side)>;

}  // namespace dsec::image
