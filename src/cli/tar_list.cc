// What an archive holds, as text that can be compared.
#include <archive_entry.h>

#include <cstdio>
#include <map>

#include "base/crypto.h"
#include "base/units.h"
#include "cli/tar_reader.h"

namespace dsec::cli {
namespace {

constexpr size_t kLongestListing = 256 * kMiB;
constexpr size_t kHashDigits = 32;

// Names that differ stay different, and none breaks its line.
std::string on_one_line(std::string_view name) {
  std::string text;
  for (const char letter : name) {
    if (letter == '\n' || letter == '\\') {
      text += letter == '\n' ? "\\n" : "\\\\";
    } else {
      text += letter;
    }
  }
  return text;
}

Result<std::string> describe(TarReader& reader, archive_entry* entry) {
  char mode[16];
  std::snprintf(mode, sizeof mode, "%03o", archive_entry_perm(entry));
  const std::string access =
      cat(mode, ' ', archive_entry_uid(entry), ':', archive_entry_gid(entry));
  const mode_t type = archive_entry_filetype(entry);
  if (type == AE_IFLNK) {
    const char* target = archive_entry_symlink(entry);
    return cat("link ", access, " to ", on_one_line(target != nullptr ? target : ""));
  }
  if (type != AE_IFREG) {
    return cat(type == AE_IFDIR ? "folder " : "special ", access);
  }
  Sha256 hash;
  DSEC_CHECK(reader.read_content([&](int64_t, std::string_view bytes) {
    hash.update(bytes);
    return ok();
  }));
  return cat("file ", access, ", ", archive_entry_size(entry), " B, SHA-256 ",
             hash.finish().substr(0, kHashDigits));
}

}  // namespace

Result<std::string> list_archive(const ByteSource& source) {
  TarReader reader(source);
  std::map<std::string, std::string> entries;
  size_t length = 0;
  DSEC_CHECK(reader.read_entries([&](archive_entry* entry, const char* name) -> Result<> {
    // Which name of a hard link has the content depends on the order of a folder's listing.
    const char* original = archive_entry_hardlink(entry);
    const auto linked = original != nullptr ? entries.find(original) : entries.end();
    DSEC_TRY(description, linked != entries.end() ? Result<std::string>(linked->second)
                                                  : describe(reader, entry));
    length += std::strlen(name) + description.size();
    if (length > kLongestListing) {
      return fail(Code::too_large, "the archive's listing passes ", kLongestListing / kMiB, " MiB");
    }
    entries[name] = std::move(description);
    return {};
  }));
  std::string listing;
  for (const auto& [name, description] : entries) {
    listing += cat(on_one_line(name), ": ", description, '\n');
  }
  return listing;
}

}  // namespace dsec::cli
