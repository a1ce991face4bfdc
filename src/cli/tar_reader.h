// The entries of a streamed tar archive, through libarchive.
#pragma once

#include "cli/tar.h"

struct archive;
struct archive_entry;

namespace dsec::cli {

class TarReader {
 public:
  using EntrySink = std::function<Result<>(archive_entry*, const char* name)>;
  using BlockSink = std::function<Result<>(int64_t offset, std::string_view bytes)>;

  explicit TarReader(const ByteSource& source);
  TarReader(const TarReader&) = delete;
  TarReader& operator=(const TarReader&) = delete;
  ~TarReader();

  // Reads the source to its end.
  Result<> read_entries(const EntrySink& take);
  // That of the entry which is being taken.
  Result<> read_content(const BlockSink& take);

 private:
  static ssize_t receive(archive*, void* self, const void** bytes);
  Result<> check(int status);

  const ByteSource& source_;
  archive* archive_;
  Result<> received_;
};

}  // namespace dsec::cli
