#include "agent/files/tar.h"

#include <algorithm>

namespace dsec::agent {
namespace {

constexpr size_t kBlock = 512;
constexpr size_t kLongestExtension = kMiB;

struct Field {
  size_t offset;
  size_t size;
};

constexpr Field kName{0, 100};
constexpr Field kMode{100, 8};
constexpr Field kUid{108, 8};
constexpr Field kGid{116, 8};
constexpr Field kSize{124, 12};
constexpr Field kTime{136, 12};
constexpr Field kChecksum{148, 8};
constexpr size_t kKind = 156;
constexpr Field kLink{157, 100};
constexpr Field kMagic{257, 8};
constexpr Field kPrefix{345, 155};
constexpr std::string_view kPosixMagic{"ustar\00000", 8};

// What extension entries say of the entry after them.
struct Overrides {
  std::optional<std::string> name;
  std::optional<std::string> link;
  std::optional<uint64_t> size;
};

Failure corrupt(std::string_view why) {
  return fail(Code::invalid_request, "the body is not a whole, uncompressed tar: ", why);
}

size_t padding_for(uint64_t size) { return (kBlock - size % kBlock) % kBlock; }

uint64_t checksum_of(std::string block) {
  block.replace(kChecksum.offset, kChecksum.size, kChecksum.size, ' ');
  uint64_t sum = 0;
  for (const char byte : block) {
    sum += static_cast<uint8_t>(byte);
  }
  return sum;
}

void put_text(std::string& block, Field field, std::string_view text) {
  text.copy(block.data() + field.offset, field.size);
}

// In octal where that fits, and else in GNU's base 256.
void put_number(std::string& block, Field field, uint64_t number) {
  const bool octal = number >> (3 * (field.size - 1)) == 0;
  for (size_t index = field.size - (octal ? 1 : 0); index-- > 0;) {
    block[field.offset + index] = static_cast<char>(octal ? '0' + (number & 7) : number & 0xff);
    number >>= octal ? 3 : 8;
  }
  if (!octal) {
    block[field.offset] = '\x80';
  }
}

std::string_view up_to_nul(std::string_view text) { return text.substr(0, text.find('\0')); }

std::string_view text_at(std::string_view block, Field field) {
  return up_to_nul(block.substr(field.offset, field.size));
}

std::optional<uint64_t> number_at(std::string_view block, Field field) {
  if (block[field.offset] != '\x80') {
    const std::string_view digits = trim(text_at(block, field));
    return digits.empty() ? 0 : parse_number<uint64_t>(digits, 8);
  }
  uint64_t number = 0;
  for (const char byte : block.substr(field.offset + 1, field.size - 1)) {
    number = number << 8 | static_cast<uint8_t>(byte);
  }
  return number;
}

std::string plain_header(const TarEntry& entry, char kind) {
  std::string block(kBlock, '\0');
  put_text(block, kName, entry.name);
  put_number(block, kMode, entry.mode);
  put_number(block, kUid, entry.uid);
  put_number(block, kGid, entry.gid);
  put_number(block, kSize, entry.size);
  put_number(block, kTime, entry.mtime);
  block[kKind] = kind;
  put_text(block, kLink, entry.link);
  put_text(block, kMagic, "ustar  ");
  put_number(block, kChecksum, checksum_of(block));
  return block;
}

// GNU's form takes any bytes, where pax would need them to be UTF-8.
std::string long_text(char kind, const std::string& text) {
  if (text.size() <= kName.size) {
    return {};
  }
  const TarEntry carrier{.name = "././@LongLink", .size = text.size() + 1};
  return cat(plain_header(carrier, kind), text, '\0', tar_padding(carrier.size));
}

// Records have the form "LENGTH KEY=VALUE\n".
Result<> read_pax(std::string_view records, Overrides& overrides) {
  while (!records.empty()) {
    const size_t space = records.find(' ');
    const size_t length = parse_number<size_t>(records.substr(0, space)).value_or(0);
    const size_t equals = records.find('=');
    if (length > records.size() || equals < space || length < 2 || equals > length - 2) {
      return corrupt("a pax record is malformed");
    }
    const std::string_view key = records.substr(space + 1, equals - space - 1);
    const std::string_view value = records.substr(equals + 1, length - equals - 2);
    if (key == "path") {
      overrides.name = up_to_nul(value);
    } else if (key == "linkpath") {
      overrides.link = up_to_nul(value);
    } else if (key == "size") {
      overrides.size = parse_number<uint64_t>(value);
    } else if (key.starts_with("GNU.sparse.")) {
      return corrupt("it has a sparse file; make it without --sparse");
    }
    records.remove_prefix(length);
  }
  return {};
}

Result<TarEntry> parse_entry(std::string_view block, const Overrides& overrides) {
  using Kind = TarEntry::Kind;
  const bool has_prefix =
      block.substr(kMagic.offset, kMagic.size) == kPosixMagic && !text_at(block, kPrefix).empty();
  const std::string prefix = has_prefix ? cat(text_at(block, kPrefix), "/") : "";
  TarEntry entry{
      .name = overrides.name.value_or(cat(prefix, text_at(block, kName))),
      .mode = static_cast<uint32_t>(number_at(block, kMode).value_or(0644) & 07777),
      .uid = static_cast<uint32_t>(number_at(block, kUid).value_or(0)),
      .gid = static_cast<uint32_t>(number_at(block, kGid).value_or(0)),
      .mtime = number_at(block, kTime).value_or(0),
      .link = overrides.link.value_or(std::string(text_at(block, kLink))),
  };
  const char kind = block[kKind];
  if (kind == '0' || kind == '\0' || kind == '7') {
    entry.kind = entry.name.ends_with('/') ? Kind::folder : Kind::file;
  } else if (kind == '1' || kind == '2' || kind == '5' || kind == '6') {
    entry.kind = static_cast<Kind>(kind);
  } else {
    return fail(Code::invalid_request, "tar entry ", quote(entry.name),
                " is a device or a sparse file; leave it out");
  }
  return entry;
}

}  // namespace

std::string tar_header(const TarEntry& entry) {
  return cat(long_text('K', entry.link), long_text('L', entry.name),
             plain_header(entry, static_cast<char>(entry.kind)));
}

std::string tar_padding(uint64_t size) { return std::string(padding_for(size), '\0'); }

std::string tar_end() { return std::string(2 * kBlock, '\0'); }

Result<std::string> TarReader::take(size_t size) {
  std::string bytes(size, '\0');
  for (size_t filled = 0; filled < size;) {
    DSEC_TRY(count, archive_.read(std::span(bytes).subspan(filled)));
    if (count == 0) {
      return corrupt("it is cut short");
    }
    filled += count;
  }
  return bytes;
}

Result<size_t> TarReader::read(std::span<char> buffer) {
  if (left_ == 0) {
    return 0;
  }
  DSEC_TRY(count, archive_.read(buffer.first(std::min<uint64_t>(left_, buffer.size()))));
  if (count == 0) {
    return corrupt("it is cut short");
  }
  left_ -= count;
  return count;
}

Result<> TarReader::skip_rest() {
  char ignored[4096];
  while (left_ > 0) {
    DSEC_CHECK(read(ignored));
  }
  DSEC_CHECK(take(std::exchange(padding_, 0)));
  return {};
}

Result<std::optional<TarEntry>> TarReader::next() {
  Overrides overrides;
  while (true) {
    DSEC_CHECK(skip_rest());
    DSEC_TRY(block, take(kBlock));
    if (std::ranges::all_of(block, [](char byte) { return byte == '\0'; })) {
      return std::nullopt;
    }
    const auto size = number_at(block, kSize);
    if (!size || number_at(block, kChecksum) != checksum_of(block)) {
      return corrupt("a header's checksum is wrong");
    }
    const char kind = block[kKind];
    if (std::string_view("xgLK").find(kind) == std::string_view::npos) {
      DSEC_TRY(entry, parse_entry(block, overrides));
      entry.size = entry.kind == TarEntry::Kind::file ? overrides.size.value_or(*size) : 0;
      left_ = entry.size;
      padding_ = padding_for(entry.size);
      return std::move(entry);
    }
    if (*size > kLongestExtension) {
      return corrupt("an extended header is longer than 1 MiB");
    }
    DSEC_TRY(text, take(*size));
    padding_ = padding_for(*size);
    if (kind == 'x') {
      DSEC_CHECK(read_pax(text, overrides));
    } else if (kind != 'g') {
      (kind == 'L' ? overrides.name : overrides.link) = up_to_nul(text);
    }
  }
}

}  // namespace dsec::agent
