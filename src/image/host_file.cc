#include "image/host_file.h"

#include <linux/limits.h>
#include <sys/xattr.h>

#include "image/attributes.h"
#include "image/byte_stream.h"

namespace dsec::image {

Result<Xattrs> read_xattrs(int handle) {
  // flistxattr() refuses O_PATH. This path ends at the held inode, even if that is a link.
  const std::string path = cat("/proc/self/fd/", handle);
  char names[XATTR_LIST_MAX];
  const ssize_t length = listxattr(path.c_str(), names, sizeof names);
  if (length == 0 || (length < 0 && errno == ENOTSUP)) {
    return {};
  }
  DSEC_SYS(length, "list xattrs");
  Xattrs xattrs;
  for (const auto piece : split({names, static_cast<size_t>(length) - 1}, '\0')) {
    const std::string name(piece);
    char value[XATTR_SIZE_MAX];
    const ssize_t size = getxattr(path.c_str(), name.c_str(), value, sizeof value);
    if (size < 0 && errno == EINVAL && name == kCapability) {
      continue;  // The kernel lets an empty one be set, and then will not give it back.
    }
    DSEC_SYS(size, "read xattr ", quote(name));
    xattrs[name].assign(value, static_cast<size_t>(size));
  }
  return xattrs;
}

Result<std::string> read_link_target(int handle) {
  char target[PATH_MAX];
  const ssize_t size = readlinkat(handle, "", target, sizeof target);
  DSEC_SYS(size, "read the link");
  return std::string(target, static_cast<size_t>(size));
}

Result<Piece> HostContent::read() {
  const off_t data = lseek(file_.get(), static_cast<off_t>(position_), SEEK_DATA);
  if (data < 0 && errno == ENXIO) {
    return Piece{};
  }
  DSEC_SYS(data, "seek");
  const uint64_t offset = std::min(static_cast<uint64_t>(data), size_);
  buffer_.resize(std::min(size_ - offset, 256 * kKiB));
  DSEC_CHECK(read_exactly(file_.get(), offset, buffer_));
  position_ = offset + buffer_.size();
  DSEC_CHECK(meter_.advance(buffer_.size()));
  return Piece{offset, buffer_};
}

}  // namespace dsec::image
