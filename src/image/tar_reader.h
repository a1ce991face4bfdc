// Reads the entries of an uncompressed tar stream, with libarchive.
#pragma once

#include "image/byte_stream.h"
#include "image/entry.h"

struct archive;

namespace dsec::image {

class TarReader : public EntryReader {
 public:
  // Some image builders leave out the zeros that end an archive. Without a digest to vouch for
  // it, such an archive cannot be told from a truncated one.
  enum class EndMark { required, optional };

  TarReader(ByteStream& input, EndMark end_mark);
  // Seeks over content that is not read.
  explicit TarReader(const Slice& whole_file);
  TarReader(const TarReader&) = delete;
  TarReader& operator=(const TarReader&) = delete;
  ~TarReader() override;

  Result<std::optional<Entry>> next() override;
  Result<Piece> read() override;

  // Right after next(): where in the stream that entry's content starts.
  uint64_t position() const;

 private:
  static ssize_t pull(archive* handle, void* self, const void** buffer);
  Failure failure() const;
  Result<> finish();

  archive* handle_;
  ByteStream* input_ = nullptr;
  EndMark end_mark_ = EndMark::required;
  bool opened_ = false;
  std::optional<Error> input_error_;
};

}  // namespace dsec::image
