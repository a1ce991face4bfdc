// Writes a tar to a sink. One that is not closed lacks its end, so no part passes for the whole.
#pragma once

#include "cli/tar.h"
#include "image/entry.h"

struct archive;

namespace dsec::cli {

class TarWriter {
 public:
  // GNU's takes names of any length as plain bytes. pax adds xattrs and nanoseconds.
  enum class Format { gnu, pax };

  explicit TarWriter(const ByteSink& sink);
  TarWriter(const TarWriter&) = delete;
  TarWriter& operator=(const TarWriter&) = delete;
  ~TarWriter();

  Result<> open(Format format);
  Result<> add_header(const image::Entry& entry);
  Result<> add_bytes(std::string_view bytes);
  Result<> close();

 private:
  static ssize_t send(archive* handle, void* self, const void* bytes, size_t size);
  Result<> check(ssize_t status);

  const ByteSink& sink_;
  archive* archive_;
  Result<> sent_;
};

}  // namespace dsec::cli
