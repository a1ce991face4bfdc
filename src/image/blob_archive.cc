#include "image/blob_archive.h"

#include "image/reference.h"
#include "image/tar_header.h"
#include "os/file.h"

namespace dsec::image {
namespace {

std::string file_header(std::string_view path, uint64_t size) {
  return tar_header(path, {.mode = S_IFREG | 0644, .size = size});
}

}  // namespace

std::string ArchivedBlob::path() const { return cat("blobs/sha256/", hex_of(digest)); }

Result<> BlobArchive::write_at(uint64_t offset, std::string_view bytes) const {
  DSEC_SYS(lseek(file_, static_cast<off_t>(offset), SEEK_SET), "seek in the archive");
  return write_all(file_, bytes);
}

Result<> BlobArchive::flush() {
  DSEC_CHECK(write_at(buffer_offset_, buffer_));
  buffer_offset_ += buffer_.size();
  buffer_.clear();
  return meter_.advance(0);
}

Result<> BlobArchive::append(std::string_view bytes) {
  buffer_ += bytes;
  return buffer_.size() >= kMiB ? flush() : ok();
}

Result<> BlobArchive::add_folder(std::string_view path) { return append(tar_header(path, {})); }

Result<> BlobArchive::add_file(std::string_view path, std::string_view content) {
  return append(cat(file_header(path, content.size()), content, tar_padding(content.size())));
}

Result<ArchivedBlob> BlobArchive::add_blob(std::string_view content) {
  begin_blob();
  DSEC_CHECK(write(content));
  return end_blob();
}

void BlobArchive::begin_blob() {
  buffer_.append(kTarBlock, '\0');  // Room for the header.
  blob_offset_ = buffer_offset_ + buffer_.size();
  hash_ = Sha256();
}

Result<> BlobArchive::write(std::string_view bytes) {
  hash_.update(bytes);
  return append(bytes);
}

Result<> BlobArchive::write_zeros(uint64_t count) {
  if (count == 0) {
    return {};
  }
  DSEC_CHECK(flush());
  buffer_offset_ += count;
  const std::string zeros(std::min(count, 256 * kKiB), '\0');
  while (count > 0) {
    const auto piece = std::string_view(zeros).substr(0, count);
    hash_.update(piece);
    count -= piece.size();
    DSEC_CHECK(meter_.advance(0));
  }
  return {};
}

Result<ArchivedBlob> BlobArchive::end_blob() {
  DSEC_CHECK(flush());
  ArchivedBlob blob{"sha256:" + hash_.finish(), buffer_offset_ - blob_offset_};
  DSEC_CHECK(write_at(blob_offset_ - kTarBlock, file_header(blob.path(), blob.size)));
  DSEC_CHECK(append(tar_padding(blob.size)));
  return blob;
}

Result<> BlobArchive::finish() {
  buffer_.append(2 * kTarBlock, '\0');
  return flush();
}

}  // namespace dsec::image
