#include "cli/tar_writer.h"

#include <archive.h>
#include <archive_entry.h>

#include <memory>

#include "base/units.h"

namespace dsec::cli {

TarWriter::TarWriter(const ByteSink& sink) : sink_(sink), archive_(archive_write_new()) {}

TarWriter::~TarWriter() {
  // Freeing an open archive writes its end.
  sent_ = fail(Code::internal, "abandoned");
  archive_write_free(archive_);
}

// Never reports a failure, after which libarchive would leak its buffer; check() does.
ssize_t TarWriter::send(archive* /*handle*/, void* self, const void* bytes, size_t size) {
  auto& writer = *static_cast<TarWriter*>(self);
  if (writer.sent_) {
    writer.sent_ = writer.sink_({static_cast<const char*>(bytes), size});
  }
  return static_cast<ssize_t>(size);
}

Result<> TarWriter::check(ssize_t status) {
  if (sent_ && status < ARCHIVE_WARN) {
    const char* reason = archive_error_string(archive_);
    return fail(Code::internal, "pack a folder: ", reason != nullptr ? reason : "unknown error");
  }
  return sent_;
}

Result<> TarWriter::open(Format format) {
  DSEC_CHECK(check(format == Format::gnu ? archive_write_set_format_gnutar(archive_)
                                         : archive_write_set_format_pax(archive_)));
  if (format == Format::pax) {
    // The other form, which it writes by default, would pass escapes in a name for the name.
    DSEC_CHECK(check(archive_write_set_options(archive_, "xattrheader=LIBARCHIVE")));
  }
  DSEC_CHECK(check(archive_write_set_bytes_per_block(archive_, 256 * kKiB)));
  DSEC_CHECK(check(archive_write_set_bytes_in_last_block(archive_, 1)));
  return check(archive_write_open(archive_, this, nullptr, send, nullptr));
}

Result<> TarWriter::add_header(const image::Entry& entry) {
  const std::unique_ptr<archive_entry, void (*)(archive_entry*)> header(archive_entry_new(),
                                                                        archive_entry_free);
  const image::Inode& inode = entry.inode;
  archive_entry_copy_pathname(header.get(), entry.path.c_str());
  archive_entry_set_mode(header.get(), entry.hard_link ? S_IFREG : inode.mode);
  archive_entry_set_uid(header.get(), inode.uid);
  archive_entry_set_gid(header.get(), inode.gid);
  archive_entry_set_mtime(header.get(), inode.mtime.tv_sec, inode.mtime.tv_nsec);
  archive_entry_set_size(header.get(), static_cast<la_int64_t>(inode.size));
  if (entry.hard_link) {
    archive_entry_copy_hardlink(header.get(), entry.hard_link->c_str());
  } else if (S_ISLNK(inode.mode)) {
    archive_entry_copy_symlink(header.get(), inode.target.c_str());
  }
  for (const auto& [name, value] : inode.xattrs) {
    archive_entry_xattr_add_entry(header.get(), name.c_str(), value.data(), value.size());
  }
  return check(archive_write_header(archive_, header.get()));
}

Result<> TarWriter::add_bytes(std::string_view bytes) {
  return bytes.empty() ? ok() : check(archive_write_data(archive_, bytes.data(), bytes.size()));
}

Result<> TarWriter::close() { return check(archive_write_close(archive_)); }

}  // namespace dsec::cli
