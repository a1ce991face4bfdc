// Streams of bytes that are pulled piece by piece, and stack: file, hash, decompression.
#pragma once

#include "base/crypto.h"
#include "image/meter.h"
#include "os/fd.h"

namespace dsec::image {

class ByteStream {
 public:
  virtual ~ByteStream() = default;

  // The next piece, valid until the next call. Empty at the end.
  virtual Result<std::string_view> read() = 0;

  // Reads to the end, where checksums are.
  Result<> drain();
};

// A file, or a member of an uncompressed archive.
struct Slice {
  Fd file;
  uint64_t offset = 0;
  uint64_t size = 0;
};

// A regular file that the caller named, whole. Failing to open it is the caller's fault.
Result<Slice> open_slice(int directory, const std::string& path);

// Fills `buffer` from `offset`; a file that ends sooner is invalid_request.
Result<> read_exactly(int file, uint64_t offset, std::span<char> buffer);

class SliceStream : public ByteStream {
 public:
  SliceStream(const Slice& slice, Meter& meter);
  Result<std::string_view> read() override;

 private:
  const Slice& slice_;
  Meter& meter_;
  uint64_t position_ = 0;
  std::string buffer_;
};

// Fails at the end unless what passed had the given digest. An empty digest checks nothing.
class VerifiedStream : public ByteStream {
 public:
  VerifiedStream(ByteStream& input, std::string digest);
  Result<std::string_view> read() override;

 private:
  ByteStream& input_;
  std::string digest_;
  Sha256 hash_;
};

}  // namespace dsec::image
