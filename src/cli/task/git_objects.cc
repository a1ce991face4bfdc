#include "cli/task/git_objects.h"

#include <openssl/evp.h>
#include <zlib.h>

#include <algorithm>

#include "base/scope_exit.h"
#include "base/units.h"

namespace dsec::cli {
namespace {

constexpr size_t kLargestGitObject = 256 * kMiB;
constexpr size_t kGitCacheBytes = 256 * kMiB;
constexpr size_t kLongestDeltaChain = 10'000;
constexpr unsigned kDeltaByOffset = 6;
constexpr unsigned kDeltaById = 7;

Failure malformed(std::string_view what) {
  return fail(Code::invalid_request, what, " is malformed");
}

// Past the end it gives zeros, and notes that.
class GitCursor {
 public:
  explicit GitCursor(std::string_view bytes) : rest_(bytes) {}

  std::string_view take(uint64_t count) {
    overran_ |= count > rest_.size();
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  uint64_t big_endian(size_t bytes) {
    uint64_t number = 0;
    for (const char byte : take(bytes)) {
      number = number << 8 | static_cast<uint8_t>(byte);
    }
    return number;
  }

  uint64_t byte() { return big_endian(1); }

  // Seven bits at a time, the lowest first.
  uint64_t varint() {
    uint64_t number = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
      const uint64_t part = byte();
      number |= (part & 0x7f) << shift;
      if (part < 0x80) {
        break;
      }
    }
    return number;
  }

  // The highest first, each but the last counting one more.
  uint64_t distance() {
    uint64_t part = byte();
    uint64_t number = part & 0x7f;
    while (part >= 0x80) {
      part = byte();
      number = (number + 1) << 7 | (part & 0x7f);
    }
    return number;
  }

  std::string_view rest() const { return rest_; }
  bool overran() const { return overran_; }

 private:
  std::string_view rest_;
  bool overran_ = false;
};

Result<std::string> inflate_object(std::string_view packed) {
  z_stream stream{};
  if (inflateInit(&stream) != Z_OK) {
    return fail(Code::internal, "zlib cannot start");
  }
  const ScopeExit end([&] { inflateEnd(&stream); });
  stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(packed.data()));
  stream.avail_in = static_cast<uInt>(std::min<size_t>(packed.size(), kGiB));
  std::string bytes;
  int status = Z_OK;
  while (status == Z_OK && bytes.size() < kLargestGitObject) {
    bytes.resize(std::max<size_t>(2 * bytes.size(), kKiB));
    stream.next_out = reinterpret_cast<Bytef*>(bytes.data()) + stream.total_out;
    stream.avail_out = static_cast<uInt>(bytes.size() - stream.total_out);
    status = inflate(&stream, Z_NO_FLUSH);
    status = status == Z_OK && stream.avail_out > 0 ? Z_DATA_ERROR : status;
  }
  if (status != Z_STREAM_END) {
    return malformed("an object, unless it is over 256 MiB long,");
  }
  bytes.resize(stream.total_out);
  return bytes;
}

Result<GitObject> read_loose(std::string_view file) {
  constexpr std::string_view kTypes[] = {"commit", "tree", "blob", "tag"};
  DSEC_TRY(bytes, inflate_object(file));
  const auto* type = std::ranges::find(kTypes, std::string_view(bytes).substr(0, bytes.find(' ')));
  const size_t header = bytes.find('\0');
  if (type == std::end(kTypes) || header == std::string::npos) {
    return malformed("a loose object");
  }
  return GitObject{static_cast<GitObject::Type>(type - kTypes + 1), bytes.substr(header + 1)};
}

}  // namespace

Result<std::string> apply_git_delta(std::string_view base, std::string_view delta) {
  GitCursor cursor(delta);
  const uint64_t base_size = cursor.varint();
  const uint64_t size = cursor.varint();
  std::string bytes;
  while (!cursor.rest().empty() && bytes.size() <= std::min<uint64_t>(size, kLargestGitObject)) {
    const uint64_t order = cursor.byte();
    if (order < 0x80) {
      bytes += cursor.take(order);
      continue;
    }
    // Its bits say which of four bytes of offset and three of length follow.
    uint64_t fields = 0;
    for (unsigned bit = 0; bit < 7; ++bit) {
      fields |= (order >> bit & 1) != 0 ? cursor.byte() << (8 * bit) : 0;
    }
    const uint64_t offset = fields & UINT32_MAX;
    const uint64_t length = fields >> 32 == 0 ? 0x10000 : fields >> 32;
    if (offset + length > base.size()) {
      return malformed("a delta");
    }
    bytes += base.substr(offset, length);
  }
  if (cursor.overran() || base_size != base.size() || bytes.size() != size) {
    return malformed("a delta");
  }
  return bytes;
}

std::string GitObjects::parse_id(std::string_view text) const {
  std::string id;
  for (size_t at = 0; id.size() < id_size_; at += 2) {
    const auto byte =
        at + 2 <= text.size() ? parse_number<uint8_t>(text.substr(at, 2), 16) : std::nullopt;
    if (!byte) {
      return {};
    }
    id += static_cast<char>(*byte);
  }
  return id;
}

std::string GitObjects::id_of(std::string_view type, std::string_view bytes) const {
  const std::string object = cat(type, ' ', bytes.size(), '\0', bytes);
  unsigned char digest[EVP_MAX_MD_SIZE] = {};
  EVP_Digest(object.data(), object.size(), digest, nullptr,
             id_size_ == 20 ? EVP_sha1() : EVP_sha256(), nullptr);
  return {reinterpret_cast<const char*>(digest), id_size_};
}

Result<> GitObjects::add_pack(std::string_view index, std::string_view pack) {
  GitCursor cursor(index);
  const bool is_known = cursor.take(8) == std::string_view("\xfftOc\0\0\0\2", 8);
  cursor.take(255 * sizeof(uint32_t));
  const uint64_t count = cursor.big_endian(4);
  GitCursor ids(cursor.take(count * id_size_));
  cursor.take(count * sizeof(uint32_t));
  GitCursor offsets(cursor.take(count * sizeof(uint32_t)));
  if (!is_known || cursor.overran()) {
    return malformed("a pack's index");
  }
  for (uint64_t number = 0; number < count; ++number) {
    constexpr uint64_t kIsLarge = 1U << 31;
    uint64_t offset = offsets.big_endian(4);
    if (offset >= kIsLarge) {
      GitCursor large(cursor.rest());
      large.take((offset - kIsLarge) * sizeof(uint64_t));
      offset = large.big_endian(8);
    }
    if (offset == 0 || offset >= pack.size()) {
      return malformed("a pack's index");
    }
    places_.emplace(ids.take(id_size_), Place{pack, offset});
  }
  return {};
}

Result<> GitObjects::add(const GitFiles& files, std::string_view prefix) {
  for (const auto& [path, bytes] : files) {
    if (!path.starts_with(prefix)) {
      continue;
    }
    const std::string name = path.substr(prefix.size());
    if (name.size() == 2 * id_size_ + 1 && name[2] == '/' && !bytes.empty()) {
      if (std::string id = parse_id(name.substr(0, 2) + name.substr(3)); !id.empty()) {
        places_.emplace(std::move(id), Place{bytes});
      }
    } else if (bytes.starts_with("PACK")) {
      const auto index = files.find(path.substr(0, path.rfind('.')) + ".idx");
      if (index == files.end()) {
        return fail(Code::invalid_request, "the pack ", quote(name), " has no index");
      }
      DSEC_CHECK(add_pack(index->second, bytes));
    }
  }
  return {};
}

std::vector<std::string> GitObjects::ids() const {
  std::vector<std::string> all;
  all.reserve(places_.size());
  for (const auto& [id, place] : places_) {
    all.push_back(id);
  }
  std::ranges::sort(all);
  return all;
}

Result<GitObjects::Object> GitObjects::read(const std::string& id) {
  const auto found = places_.find(id);
  return found == places_.end() ? Object() : read_at(found->second);
}

Result<GitObjects::Object> GitObjects::read_at(Place place) {
  // Where each starts, and its packed bytes. The last lies on `object`.
  std::vector<std::pair<const char*, std::string_view>> deltas;
  const auto keep = [this](const char* start, GitObject made) {
    cached_bytes_ += made.bytes.capacity() + 128;
    if (cached_bytes_ > kGitCacheBytes) {
      cache_.clear();
      cached_bytes_ = 0;
    }
    return cache_[start] = std::make_shared<const GitObject>(std::move(made));
  };
  Object object;
  while (!object) {
    const char* start = place.file.data() + place.offset;
    if (const auto cached = cache_.find(start); cached != cache_.end()) {
      object = cached->second;
      break;
    }
    if (place.offset == 0) {
      DSEC_TRY(loose, read_loose(place.file));
      object = keep(start, std::move(loose));
      break;
    }
    GitCursor cursor(place.file.substr(place.offset));
    const uint64_t first = cursor.byte();
    const auto type = static_cast<unsigned>(first >> 4 & 7);
    std::ignore = first >= 0x80 ? cursor.varint() : 0;
    if (type >= 1 && type <= 4) {
      DSEC_TRY(bytes, inflate_object(cursor.rest()));
      object = keep(start, {static_cast<GitObject::Type>(type), std::move(bytes)});
      break;
    }
    const auto base =
        type == kDeltaById ? places_.find(std::string(cursor.take(id_size_))) : places_.end();
    const uint64_t distance = type == kDeltaByOffset ? cursor.distance() : 0;
    if ((base == places_.end() && (distance == 0 || distance >= place.offset)) ||
        deltas.size() == kLongestDeltaChain) {
      return malformed("a packed object");
    }
    deltas.emplace_back(start, cursor.rest());
    place = base != places_.end() ? base->second : Place{place.file, place.offset - distance};
  }
  for (; !deltas.empty(); deltas.pop_back()) {
    DSEC_TRY(delta, inflate_object(deltas.back().second));
    DSEC_TRY(bytes, apply_git_delta(object->bytes, delta));
    object = keep(deltas.back().first, {object->type, std::move(bytes)});
  }
  return object;
}

}  // namespace dsec::cli
