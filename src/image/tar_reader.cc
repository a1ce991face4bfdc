#include "image/tar_reader.h"

#include <archive.h>
#include <archive_entry.h>
#include <linux/posix_acl.h>

#include <clocale>

#include "base/scope_exit.h"
#include "image/attributes.h"

namespace dsec::image {
namespace {

std::string text_or_empty(const char* text) { return text != nullptr ? text : ""; }

uint16_t kernel_tag(int tag) {
  switch (tag) {
    case ARCHIVE_ENTRY_ACL_USER_OBJ:
      return ACL_USER_OBJ;
    case ARCHIVE_ENTRY_ACL_USER:
      return ACL_USER;
    case ARCHIVE_ENTRY_ACL_GROUP_OBJ:
      return ACL_GROUP_OBJ;
    case ARCHIVE_ENTRY_ACL_GROUP:
      return ACL_GROUP;
    case ARCHIVE_ENTRY_ACL_MASK:
      return ACL_MASK;
    default:
      return ACL_OTHER;
  }
}

// GNU tar and bsdtar write ACLs as text, where Docker writes the xattr itself.
void add_text_acl(archive_entry* header, int kind, const char* xattr, Inode& inode) {
  if (archive_entry_acl_reset(header, kind) == 0) {
    return;
  }
  std::vector<AclRule> rules;
  int type = 0;
  int permissions = 0;
  int tag = 0;
  int id = 0;
  const char* name = nullptr;
  while (archive_entry_acl_next(header, kind, &type, &permissions, &tag, &id, &name) ==
         ARCHIVE_OK) {
    const AclRule rule{kernel_tag(tag), static_cast<uint16_t>(permissions & 7),
                       static_cast<uint32_t>(id)};
    if ((rule.tag == ACL_USER || rule.tag == ACL_GROUP) && id < 0) {
      continue;  // A name alone, which meant something only where the archive was made.
    }
    if (rule.tag == ACL_MASK && kind == ARCHIVE_ENTRY_ACL_TYPE_ACCESS) {
      // The kernel keeps the mask in the mode's group bits; libarchive put the group's rule there.
      inode.mode = (inode.mode & ~S_IRWXG) | (rule.permissions << 3);
    }
    rules.push_back(rule);
  }
  inode.xattrs.try_emplace(xattr, encode_acl(std::move(rules)));
}

Entry to_entry(archive_entry* header) {
  Entry entry{.path = text_or_empty(archive_entry_pathname(header))};
  if (const char* original = archive_entry_hardlink(header)) {
    entry.hard_link = original;
    return entry;
  }
  Inode& inode = entry.inode;
  inode.mode = archive_entry_mode(header) & (S_IFMT | ALLPERMS);
  inode.uid = sandbox_id(archive_entry_uid(header));
  inode.gid = sandbox_id(archive_entry_gid(header));
  inode.mtime = {archive_entry_mtime(header), archive_entry_mtime_nsec(header)};
  if (S_ISREG(inode.mode)) {
    inode.size = static_cast<uint64_t>(archive_entry_size(header));
  } else if (S_ISLNK(inode.mode)) {
    inode.target = text_or_empty(archive_entry_symlink(header));
  }
  const char* name = nullptr;
  const void* value = nullptr;
  size_t size = 0;
  archive_entry_xattr_reset(header);
  while (archive_entry_xattr_next(header, &name, &value, &size) == ARCHIVE_OK) {
    inode.xattrs[name] = size > 0 ? std::string(static_cast<const char*>(value), size) : "";
  }
  add_text_acl(header, ARCHIVE_ENTRY_ACL_TYPE_ACCESS, kAccessAcl, inode);
  add_text_acl(header, ARCHIVE_ENTRY_ACL_TYPE_DEFAULT, kDefaultAcl, inode);
  return entry;
}

archive* new_handle() {
  archive* handle = archive_read_new();
  archive_read_support_format_tar(handle);
  archive_read_support_format_empty(handle);
  return handle;
}

}  // namespace

TarReader::TarReader(ByteStream& input, EndMark end_mark)
    : handle_(new_handle()), input_(&input), end_mark_(end_mark) {
  opened_ = archive_read_open(handle_, this, nullptr, pull, nullptr) == ARCHIVE_OK;
}

TarReader::TarReader(const Slice& whole_file) : handle_(new_handle()) {
  lseek(whole_file.file.get(), 0, SEEK_SET);
  opened_ = archive_read_open_fd(handle_, whole_file.file.get(), 64 * kKiB) == ARCHIVE_OK;
}

TarReader::~TarReader() { archive_read_free(handle_); }

ssize_t TarReader::pull(archive* /*handle*/, void* self, const void** buffer) {
  auto& reader = *static_cast<TarReader*>(self);
  const auto piece = reader.input_->read();
  if (!piece) {
    reader.input_error_ = piece.error();
    return ARCHIVE_FATAL;
  }
  *buffer = piece->data();
  return static_cast<ssize_t>(piece->size());
}

Failure TarReader::failure() const {
  if (input_error_) {
    return Failure(*input_error_);
  }
  if (!opened_) {
    return fail(Code::invalid_request,
                "not a tar archive (plain, gzip, zstd or xz), or its start is corrupt; a VM's disk "
                "must be unpacked first");
  }
  return fail(Code::invalid_request, "corrupt or truncated tar archive: ",
              to_utf8(text_or_empty(archive_error_string(handle_))));
}

Result<> TarReader::finish() {
  if (input_error_) {
    return failure();
  }
  const bool marked = archive_filter_bytes(handle_, 0) > archive_read_header_position(handle_);
  if (!marked && end_mark_ == EndMark::required) {
    return fail(Code::invalid_request, "the tar archive is truncated: it has no end mark");
  }
  return input_ != nullptr ? input_->drain() : ok();
}

Result<std::optional<Entry>> TarReader::next() {
  if (!opened_) {
    return failure();
  }
  // In a UTF-8 locale libarchive normalises names. In "C" it warns, and keeps their bytes.
  static const locale_t plain = newlocale(LC_ALL_MASK, "C", nullptr);
  ScopeExit restore_locale([previous = uselocale(plain)] { uselocale(previous); });

  archive_entry* header = nullptr;
  const int status = archive_read_next_header(handle_, &header);
  if (status == ARCHIVE_EOF) {
    DSEC_CHECK(finish());
    return std::nullopt;
  }
  const bool kept_bytes =
      status == ARCHIVE_WARN &&
      text_or_empty(archive_error_string(handle_)).find("be converted") != std::string::npos;
  if (status != ARCHIVE_OK && !kept_bytes) {
    return failure();
  }
  return to_entry(header);
}

Result<Piece> TarReader::read() {
  while (true) {
    const void* bytes = nullptr;
    size_t size = 0;
    la_int64_t offset = 0;
    const int status = archive_read_data_block(handle_, &bytes, &size, &offset);
    if (status == ARCHIVE_EOF) {
      return Piece{};
    }
    if (status != ARCHIVE_OK) {
      return failure();
    }
    if (size > 0) {
      return Piece{static_cast<uint64_t>(offset), {static_cast<const char*>(bytes), size}};
    }
  }
}

uint64_t TarReader::position() const {
  return static_cast<uint64_t>(archive_filter_bytes(handle_, 0));
}

}  // namespace dsec::image
