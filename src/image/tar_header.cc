#include "image/tar_header.h"

#include <numeric>

#include "base/crypto.h"

namespace dsec::image {
namespace {

struct Field {
  size_t offset;
  size_t size;
};

constexpr Field kName{0, 100};
constexpr Field kMode{100, 8};
constexpr Field kOwner{108, 8};
constexpr Field kGroup{116, 8};
constexpr Field kSize{124, 12};
constexpr Field kTime{136, 12};
constexpr Field kChecksum{148, 8};
constexpr Field kType{156, 1};
constexpr Field kLink{157, 100};
constexpr Field kMagic{257, 6};
constexpr Field kVersion{263, 2};

constexpr uint64_t largest_octal(Field field) { return (uint64_t{1} << 3 * (field.size - 1)) - 1; }

void put_text(std::string& block, Field field, std::string_view text) {
  text.copy(&block[field.offset], field.size);
}

// Octal and a NUL if that fits. Otherwise base 256, which a set top bit announces.
void put_number(std::string& block, Field field, uint64_t number) {
  const bool octal = number <= largest_octal(field);
  for (size_t index = field.size - (octal ? 1 : 0); index-- > 0;) {
    block[field.offset + index] = static_cast<char>(octal ? '0' + number % 8 : number % 256);
    number /= octal ? 8 : 256;
  }
  if (!octal) {
    block[field.offset] = '\x80';
  }
}

bool fits_time_field(time_t seconds) {
  return seconds >= 0 && static_cast<uint64_t>(seconds) <= largest_octal(kTime);
}

std::string header_block(char type, std::string_view path, const Inode& inode, uint64_t size,
                         std::string_view link) {
  std::string block(kTarBlock, '\0');
  put_text(block, kName, path);
  put_number(block, kMode, inode.mode & ALLPERMS);
  put_number(block, kOwner, inode.uid);
  put_number(block, kGroup, inode.gid);
  put_number(block, kSize, size);
  const time_t seconds = inode.mtime.tv_sec;
  put_number(block, kTime, fits_time_field(seconds) ? static_cast<uint64_t>(seconds) : 0);
  put_text(block, kType, {&type, 1});
  put_text(block, kLink, link);
  put_text(block, kMagic, "ustar");
  put_text(block, kVersion, "00");

  put_text(block, kChecksum, "        ");
  const auto* bytes = reinterpret_cast<const uint8_t*>(block.data());
  const uint64_t sum = std::accumulate(bytes, bytes + block.size(), uint64_t{0});
  put_number(block, {kChecksum.offset, kChecksum.size - 1}, sum);
  return block;
}

// A record starts with its own length, digits included.
std::string pax_record(std::string_view key, std::string_view value) {
  const std::string rest = cat(' ', key, '=', value, '\n');
  size_t size = rest.size();
  while (size != rest.size() + cat(size).size()) {
    ++size;
  }
  return cat(size, rest);
}

std::string decimal_time(timespec time) {
  constexpr long kSecond = 1'000'000'000;
  const auto nine_digits = [](long fraction) { return cat(kSecond + fraction).substr(1); };
  if (time.tv_nsec == 0) {
    return cat(time.tv_sec);
  }
  if (time.tv_sec < 0) {
    return cat('-', -(time.tv_sec + 1), '.', nine_digits(kSecond - time.tv_nsec));
  }
  return cat(time.tv_sec, '.', nine_digits(time.tv_nsec));
}

// A key ends at its first "=". Only libarchive's own form can escape one; Docker skips that form.
std::string xattr_record(std::string_view name, std::string_view value) {
  if (name.find('=') == std::string_view::npos) {
    return pax_record(cat("SCHILY.xattr.", name), value);
  }
  std::string key = "LIBARCHIVE.xattr.";
  for (const char& byte : name) {
    key += cat('%', to_hex({&byte, 1}));
  }
  return pax_record(key, to_base64(value));
}

std::string pax_records(std::string_view path, const Inode& inode, std::string_view link) {
  std::string records;
  if (path.size() > kName.size) {
    records += pax_record("path", path);
  }
  if (link.size() > kLink.size) {
    records += pax_record("linkpath", link);
  }
  if (!is_utf8(records)) {
    records.insert(0, pax_record("hdrcharset", "BINARY"));
  }
  if (inode.mtime.tv_nsec != 0 || !fits_time_field(inode.mtime.tv_sec)) {
    records += pax_record("mtime", decimal_time(inode.mtime));
  }
  for (const auto& [name, value] : inode.xattrs) {
    records += xattr_record(name, value);
  }
  return records;
}

char type_flag(uint32_t mode) {
  switch (mode & S_IFMT) {
    case S_IFLNK:
      return '2';
    case S_IFDIR:
      return '5';
    case S_IFIFO:
      return '6';
    default:
      return '0';
  }
}

}  // namespace

std::string tar_header(std::string_view path, const Inode& inode, std::string_view hard_link) {
  const bool is_hard_link = !hard_link.empty();
  const std::string_view link = is_hard_link ? hard_link : inode.target;
  std::string bytes;
  if (const std::string records = pax_records(path, inode, link); !records.empty()) {
    bytes = cat(header_block('x', "PaxHeader", {.mode = 0644}, records.size(), ""), records,
                tar_padding(records.size()));
  }
  return bytes + header_block(is_hard_link ? '1' : type_flag(inode.mode), path, inode,
                              is_hard_link ? 0 : inode.size, link);
}

std::string_view tar_padding(uint64_t size) {
  static constexpr char kZeros[kTarBlock] = {};
  return {kZeros, (kTarBlock - size % kTarBlock) % kTarBlock};
}

}  // namespace dsec::image
