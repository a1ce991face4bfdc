#include "network/recording_store.h"

#include "base/crypto.h"
#include "store/keys.h"

namespace dsec::network {
namespace {

constexpr std::string_view kRecordings = "recordings/";
constexpr size_t kChecksumSize = 64;
// What the API takes, and room for a project in front.
constexpr size_t kLongestName = 128 + 32;

std::string answer_key(const std::string& recording, const std::string& key) {
  return cat(kRecordings, recording, "/answer-", key);
}

// With its size, so that a listing tells how large a recording is.
std::string body_key(const std::string& recording, const Recorded& answer) {
  return cat(kRecordings, recording, "/body-", answer.digest, '-', answer.size);
}

}  // namespace

Result<> check_recording_name(std::string_view name) {
  if (name.size() > kLongestName || !store::is_key_part(name) || name.starts_with('.')) {
    return fail(Code::invalid_request, "a recording's name has up to 128 letters, digits, dots, ",
                "dashes and underscores, and no dot first; not ", quote(name));
  }
  return {};
}

Result<std::optional<Recorded>> find_recorded(ObjectStore& store, const std::string& recording,
                                              const std::string& key) {
  const auto bytes = store.get(answer_key(recording, key), 256 * kKiB);
  if (!bytes && bytes.error().code == Code::not_found) {
    return std::nullopt;
  }
  DSEC_CHECK(bytes);
  const std::string fields = bytes->substr(std::min(bytes->size(), kChecksumSize));
  Recorded answer;
  if (!bytes->starts_with(sha256_hex(fields)) || !wire::decode_fields(fields, answer) ||
      answer.version != Recorded::kVersion || answer.headers.size() % 2 != 0) {
    return fail(Code::store_unavailable, "the object ", answer_key(recording, key),
                " is damaged, or was written by a later dsec");
  }
  return answer;
}

Result<std::unique_ptr<ObjectReader>> open_recorded_body(ObjectStore& store,
                                                         const std::string& recording,
                                                         const Recorded& answer) {
  return store.open_reader(body_key(recording, answer));
}

Result<Recorded> keep_recorded(ObjectStore& store, const std::string& recording,
                               const std::string& key, const Recorded& answer, int body) {
  if (answer.size > 0) {
    DSEC_CHECK(store.put_file(body_key(recording, answer), body, [](uint64_t) { return ok(); }));
  }
  const std::string fields = wire::encode_fields(answer);
  DSEC_TRY(is_first, store.put_new(answer_key(recording, key), sha256_hex(fields) + fields));
  if (is_first) {
    return answer;
  }
  DSEC_TRY(first, find_recorded(store, recording, key));
  return first.value_or(answer);
}

Result<std::vector<RecordingSummary>> list_recordings(ObjectStore& store) {
  DSEC_TRY(keys, store.list(std::string(kRecordings)));
  std::vector<RecordingSummary> all;
  for (const std::string& key : keys) {
    const auto [folder, object] = store::split_key(key);
    const std::string name = store::split_key(folder).name;
    if (all.empty() || all.back().name != name) {
      all.push_back({name});
    }
    if (object.starts_with("body-")) {
      all.back().size_bytes +=
          parse_number<uint64_t>(object.substr(object.rfind('-') + 1)).value_or(0);
    } else {
      ++all.back().responses;
    }
  }
  return all;
}

Result<std::vector<std::string>> keys_of_recording(ObjectStore& store,
                                                   const std::string& recording) {
  DSEC_CHECK(check_recording_name(recording));
  DSEC_TRY(keys, store.list(cat(kRecordings, recording, '/')));
  if (keys.empty()) {
    return fail(Code::not_found, "recording ", quote(recording),
                " not found; see \"dsec recording ls\"");
  }
  return keys;
}

// Answers sort before bodies, so none is ever left without its own.
Result<> remove_recording(ObjectStore& store, const std::string& recording) {
  DSEC_TRY(keys, keys_of_recording(store, recording));
  for (const std::string& key : keys) {
    DSEC_CHECK(store.remove(key));
  }
  return {};
}

}  // namespace dsec::network
