// Reads the parts of one file of the host: xattrs, a link's target, and data between holes.
#pragma once

#include "image/entry.h"
#include "image/meter.h"
#include "os/fd.h"

namespace dsec::image {

// For both, O_PATH will do.
Result<Xattrs> read_xattrs(int handle);
Result<std::string> read_link_target(int handle);

class HostContent : public FileContent {
 public:
  HostContent(Fd file, uint64_t size, Meter& meter)
      : file_(std::move(file)), size_(size), meter_(meter) {}

  Result<Piece> read() override;

 private:
  Fd file_;
  uint64_t size_;
  Meter& meter_;
  uint64_t position_ = 0;
  std::string buffer_;
};

}  // namespace dsec::image
