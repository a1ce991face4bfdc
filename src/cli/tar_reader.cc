#include "cli/tar_reader.h"

#include <archive.h>
#include <archive_entry.h>

namespace dsec::cli {

TarReader::TarReader(const ByteSource& source) : source_(source), archive_(archive_read_new()) {}

TarReader::~TarReader() { archive_read_free(archive_); }

ssize_t TarReader::receive(archive*, void* self, const void** bytes) {
  auto& reader = *static_cast<TarReader*>(self);
  const auto piece = reader.source_();
  if (!piece) {
    reader.received_ = Failure(piece.error());
    return ARCHIVE_FATAL;
  }
  *bytes = piece->data();
  return std::ssize(*piece);
}

// A warning is about a name that the locale cannot show; its bytes are kept.
Result<> TarReader::check(int status) {
  if (received_ && status < ARCHIVE_OK && status != ARCHIVE_WARN) {
    const char* reason = archive_error_string(archive_);
    return fail(Code::invalid_request, "damaged archive: ", reason != nullptr ? reason : "");
  }
  return received_;
}

Result<> TarReader::read_entries(const EntrySink& take) {
  DSEC_CHECK(check(archive_read_support_format_tar(archive_)));
  DSEC_CHECK(check(archive_read_open(archive_, this, nullptr, receive, nullptr)));
  while (true) {
    archive_entry* entry = nullptr;
    const int status = archive_read_next_header(archive_, &entry);
    DSEC_CHECK(check(status));
    if (status == ARCHIVE_EOF) {
      break;
    }
    const char* name = archive_entry_pathname(entry);
    if (name == nullptr) {
      return fail(Code::invalid_request, "the archive has an entry without a name");
    }
    DSEC_CHECK(take(entry, name));
  }
  // Only the source's own end shows that the archive was not cut between two entries.
  while (true) {
    DSEC_TRY(padding, source_());
    if (padding.empty()) {
      return {};
    }
  }
}

Result<> TarReader::read_content(const BlockSink& take) {
  while (true) {
    const void* bytes = nullptr;
    size_t count = 0;
    la_int64_t offset = 0;
    const int status = archive_read_data_block(archive_, &bytes, &count, &offset);
    DSEC_CHECK(check(status));
    if (status == ARCHIVE_EOF) {
      return {};
    }
    DSEC_CHECK(take(offset, {static_cast<const char*>(bytes), count}));
  }
}

}  // namespace dsec::cli
