#include "image/byte_stream.h"

#include <sys/stat.h>

#include "os/file.h"

namespace dsec::image {

Result<> ByteStream::drain() {
  while (true) {
    DSEC_TRY(piece, read());
    if (piece.empty()) {
      return {};
    }
  }
}

Result<Slice> open_slice(int directory, const std::string& path) {
  // Opening a FIFO would block, and opening a device may act on it, so look first.
  const auto handle = open_at(directory, path, O_PATH);
  if (!handle) {
    return fail(Code::invalid_request, "cannot open ", quote(path), ": ",
                std::strerror(handle.error().os_error));
  }
  struct stat status{};
  DSEC_SYS(fstat(handle->get(), &status), "stat ", quote(path));
  if (!S_ISREG(status.st_mode)) {
    return fail(Code::invalid_request, quote(path), " is not a regular file");
  }
  DSEC_TRY(file, open_at(AT_FDCWD, cat("/proc/self/fd/", handle->get()), O_RDONLY));
  return Slice{std::move(file), 0, static_cast<uint64_t>(status.st_size)};
}

Result<> read_exactly(int file, uint64_t offset, std::span<char> buffer) {
  while (!buffer.empty()) {
    const ssize_t count =
        TEMP_FAILURE_RETRY(pread(file, buffer.data(), buffer.size(), static_cast<off_t>(offset)));
    DSEC_SYS(count, "read");
    if (count == 0) {
      return fail(Code::invalid_request, "the file is truncated");
    }
    offset += static_cast<uint64_t>(count);
    buffer = buffer.subspan(static_cast<size_t>(count));
  }
  return {};
}

SliceStream::SliceStream(const Slice& slice, Meter& meter) : slice_(slice), meter_(meter) {}

Result<std::string_view> SliceStream::read() {
  buffer_.resize(std::min(slice_.size - position_, 256 * kKiB));
  DSEC_CHECK(read_exactly(slice_.file.get(), slice_.offset + position_, buffer_));
  position_ += buffer_.size();
  DSEC_CHECK(meter_.advance(buffer_.size()));
  return buffer_;
}

VerifiedStream::VerifiedStream(ByteStream& input, std::string digest)
    : input_(input), digest_(std::move(digest)) {}

Result<std::string_view> VerifiedStream::read() {
  DSEC_TRY(piece, input_.read());
  if (digest_.empty()) {
    return piece;
  }
  hash_.update(piece);
  if (piece.empty()) {
    const std::string expected = std::exchange(digest_, {});
    const std::string actual = "sha256:" + hash_.finish();
    if (actual != expected) {
      return fail(Code::invalid_request, "corrupt data: its digest is ", actual, ", not ",
                  expected);
    }
  }
  return piece;
}

}  // namespace dsec::image
