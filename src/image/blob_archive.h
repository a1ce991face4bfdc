// Writes the outer tar of an OCI archive, whose blobs are named by a digest that is known last.
#pragma once

#include "base/crypto.h"
#include "image/meter.h"

namespace dsec::image {

struct ArchivedBlob {
  std::string digest;
  uint64_t size = 0;

  std::string path() const;
};

class BlobArchive {
 public:
  BlobArchive(int file, Meter& meter) : file_(file), meter_(meter) {}

  Result<> add_folder(std::string_view path);
  Result<> add_file(std::string_view path, std::string_view content);
  Result<ArchivedBlob> add_blob(std::string_view content);

  void begin_blob();
  Result<> write(std::string_view bytes);
  // They take no room in a file system that has holes.
  Result<> write_zeros(uint64_t count);
  Result<ArchivedBlob> end_blob();

  Result<> finish();

 private:
  Result<> append(std::string_view bytes);
  Result<> flush();
  Result<> write_at(uint64_t offset, std::string_view bytes) const;

  int file_;
  Meter& meter_;
  uint64_t buffer_offset_ = 0;
  std::string buffer_;
  uint64_t blob_offset_ = 0;
  Sha256 hash_;
};

}  // namespace dsec::image
