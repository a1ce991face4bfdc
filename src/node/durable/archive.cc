#include "node/durable/archive.h"

#include <algorithm>

#include "base/crypto.h"
#include "image/reference.h"
#include "os/file.h"
#include "store/keys.h"

namespace dsec {
namespace {

constexpr std::string_view kArchives = "rollouts-1/";
// The last in a listing, so that a sweep that is cut short still finds the rollout's age.
constexpr std::string_view kSegmentFile = "segment-";
constexpr size_t kSumSize = 64;

// So that they sort as numbers do.
std::string padded(uint64_t number) {
  const std::string digits = cat(number);
  return std::string(12 - std::min<size_t>(digits.size(), 12), '0') + digits;
}

std::string marks_of(unsigned shard) { return cat(kArchives, "marks/", shard, '/'); }

// Gives whether it has gone.
Result<bool> remove_if_old(ObjectStore& store, const Archive& archive, int64_t before_ms) {
  DSEC_TRY(keys, store.list(archive.key_of("")));
  DSEC_TRY(latest, keys.empty() ? ObjectStatus() : store.status(keys.back()));
  if (latest.modified_at_ms >= before_ms) {
    return false;
  }
  for (const std::string& key : keys) {
    DSEC_CHECK(store.remove(key));
  }
  store.remove_empty_folder(store::split_key(archive.key_of("")).folder);
  return true;
}

}  // namespace

std::string rollout_name(std::string_view job, std::string_view key) {
  return sha256_hex(cat(job.size(), ' ', job, key)).substr(0, 32);
}

std::string Archive::key_of(std::string_view file) const {
  return cat(kArchives, name_.substr(0, 2), '/', name_, '/', file);
}

std::string Archive::layer_file(std::string_view digest) {
  return cat("layer-", image::hex_of(digest));
}

Result<std::optional<LastSegment>> Archive::last() const {
  const std::string prefix = key_of(kSegmentFile);
  DSEC_TRY(keys, store_.list(prefix));
  for (; !keys.empty(); keys.pop_back()) {
    if (const auto number = parse_number<uint64_t>(keys.back().substr(prefix.size()))) {
      // A file system may take a name that was listed for missing, for some seconds.
      if (auto seen = store_.status(keys.back()); !seen) {
        return fail(Code::store_unavailable, seen.error().message);
      }
      DSEC_TRY(segment, read(*number));
      return LastSegment{*number, std::move(segment)};
    }
  }
  return std::nullopt;
}

Result<Segment> Archive::read(uint64_t number) const {
  const std::string key = key_of(cat(kSegmentFile, padded(number)));
  const auto bytes = store_.get(key, 2 * kGiB);
  if (!bytes && bytes.error().code != Code::not_found) {
    return Failure(bytes.error());
  }
  const std::string_view whole = bytes ? std::string_view(*bytes) : "";
  const std::string_view fields = whole.substr(std::min(whole.size(), kSumSize));
  Segment segment;
  if (!whole.starts_with(sha256_hex(fields)) || !wire::decode_fields(fields, segment)) {
    return fail(Code::log_damaged, "the store's object ", key, " is missing or damaged");
  }
  return segment;
}

Result<bool> Archive::append(uint64_t number, const Segment& segment) const {
  const std::string fields = wire::encode_fields(segment);
  return store_.put_new(key_of(cat(kSegmentFile, padded(number))), sha256_hex(fields) + fields);
}

Result<> Archive::put_file(std::string_view file, int source) const {
  return store_.put_file(key_of(file), source, [](uint64_t) { return ok(); });
}

Result<std::string> Archive::fetch_file(std::string_view file, int target) const {
  DSEC_TRY(reader, store_.open_reader(key_of(file)));
  Sha256 hash;
  std::string buffer(4 * kMiB, '\0');
  for (uint64_t offset = 0;; offset += buffer.size()) {
    DSEC_TRY(count, reader->read(offset, buffer));
    const std::string_view piece(buffer.data(), count);
    hash.update(piece);
    DSEC_CHECK(write_all(target, piece));
    if (count < buffer.size()) {
      return hash.finish();
    }
  }
}

Result<> Archive::mark() const {
  const unsigned shard =
      parse_number<unsigned>(name_.substr(0, 2), 16).value_or(0) % kArchiveShards;
  return store_.put(
      cat(marks_of(shard), padded(static_cast<uint64_t>(unix_millis() / 1000)), '-', name_), "");
}

Result<std::vector<std::string>> sweep_archives(ObjectStore& store, unsigned shard,
                                                Duration retention) {
  const int64_t before_ms = unix_millis() - retention / 1ms;
  std::vector<std::string> removed;
  DSEC_TRY(marks, store.list(marks_of(shard)));
  for (const std::string& mark : marks) {
    const std::string file = store::split_key(mark).name;
    const auto parts = split(file, '-');
    const auto marked_at_s = parse_number<int64_t>(parts.front());
    if (parts.size() != 2 || parts[1].size() != 32 || !marked_at_s ||
        (*marked_at_s + 1) * 1000 >= before_ms) {
      continue;
    }
    const Archive archive(store, std::string(parts[1]));
    DSEC_TRY(has_gone, remove_if_old(store, archive, before_ms));
    if (has_gone) {
      removed.emplace_back(parts[1]);
    } else {
      DSEC_CHECK(archive.mark());
    }
    DSEC_CHECK(store.remove(mark));
  }
  return removed;
}

}  // namespace dsec
