// Undoes gzip, zstd or xz, told apart by their first bytes; anything else passes unchanged.
#pragma once

#include "image/byte_stream.h"

namespace dsec::image {

class Codec;

// libarchive has filters for these, but its gzip filter ignores the checksum.
class DecompressedStream : public ByteStream {
 public:
  DecompressedStream(ByteStream& input, Meter& meter);
  ~DecompressedStream() override;
  Result<std::string_view> read() override;

 private:
  ByteStream& input_;
  Meter& meter_;
  bool started_ = false;
  bool input_ended_ = false;
  std::unique_ptr<Codec> codec_;
  std::string_view pending_;
  std::string buffer_;
};

Result<bool> is_compressed(const Slice& slice);

}  // namespace dsec::image
