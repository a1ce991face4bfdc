#include "image/names.h"

#include <algorithm>

#include "base/crypto.h"
#include "base/parallel.h"
#include "image/stored_layers.h"
#include "store/keys.h"

namespace dsec::image {
namespace {

constexpr std::string_view kPrefix = "names/";
constexpr size_t kStemSize = kPrefix.size() + 3 + 64 + 1;
constexpr size_t kNumberSize = 10;
constexpr size_t kLargestRecord = 16 * kMiB;

// Some file systems let two nodes create one name at once, and keep the later. Nodes must still
// come to agree, so a record is fetched afresh until it has been known for this long.
constexpr Duration kSettling = 10s;

// A name may hold slashes, and be longer than a file's.
std::string stem_for(std::string_view name) {
  const std::string hash = sha256_hex(name);
  return cat(kPrefix, hash.substr(0, 2), '/', hash, '.');
}

std::string_view stem_of(std::string_view key) { return key.substr(0, kStemSize); }

std::optional<uint64_t> number_in(std::string_view key) {
  return key.size() == kStemSize + kNumberSize ? parse_number<uint64_t>(key.substr(kStemSize))
                                               : std::nullopt;
}

std::string key_for(std::string_view stem, uint64_t number) {
  const std::string digits = cat(number);
  return cat(stem, std::string(kNumberSize - digits.size(), '0'), digits);
}

Result<std::vector<std::string>> list_records(ObjectStore& store, std::string_view prefix) {
  DSEC_TRY(keys, store.list(std::string(prefix)));
  std::erase_if(keys, [](const std::string& key) { return !number_in(key); });
  return std::move(keys);
}

bool is_damaged(const Result<History>& history) {
  return !history && history.error().os_error == EBADMSG;
}

Result<History> with_remedy(Result<History> history, const std::string& name) {
  if (is_damaged(history)) {
    history.error().message += cat("; import ", quote(name), " again with --replace, or remove it");
  }
  return history;
}

bool is_last_of_its_name(const std::vector<std::string>& keys, size_t index) {
  return index + 1 == keys.size() || stem_of(keys[index + 1]) != stem_of(keys[index]);
}

}  // namespace

History Names::known(std::string_view name, bool however_old) const {
  const std::string stem = stem_for(name);
  const std::lock_guard lock(mutex_);
  const auto found = known_.find(stem);
  if (found == known_.end() ||
      (shared_ && !however_old && Clock::now() >= found->second.read_at + kNameLease)) {
    return {};
  }
  return found->second.history;
}

void Names::remember(const std::string& key, const History& history, Deadline read_at) {
  const std::lock_guard lock(mutex_);
  Known& known = known_[std::string(stem_of(key))];
  if (std::tie(key, read_at) > std::tie(known.key, known.read_at)) {
    const Deadline first_read_at = key == known.key ? known.first_read_at : read_at;
    known = {key, history, read_at, first_read_at, !shared_ || read_at > first_read_at + kSettling};
  }
}

Result<History> Names::load(const std::string& key, Deadline listed_at) {
  {
    const std::lock_guard lock(mutex_);
    if (const auto found = known_.find(stem_of(key));
        found != known_.end() && found->second.key == key && found->second.settled) {
      found->second.read_at = std::max(found->second.read_at, listed_at);
      return found->second.history;
    }
  }
  return fetch(key, listed_at);
}

std::optional<History> Names::recall(const std::string& key) const {
  const std::lock_guard lock(mutex_);
  const auto found = known_.find(stem_of(key));
  if (found == known_.end() || found->second.key != key) {
    return std::nullopt;
  }
  return found->second.history;
}

Result<History> Names::fetch(const std::string& key, Deadline listed_at) {
  auto history = store_.get(key, kLargestRecord).and_then(decode_history);
  if (!history) {
    Error& error = history.error();
    error.code = error.code == Code::unsupported ? error.code : Code::store_unavailable;
    return fail_within(error, "the store's record ", key);
  }
  remember(key, *history, listed_at);
  return history;
}

Result<History> Names::read(const std::string& name) {
  const Deadline began = Clock::now();
  DSEC_TRY(keys, list_records(store_, stem_for(name)));
  return keys.empty() ? History() : with_remedy(load(keys.back(), began), name);
}

Result<> Names::verify(const std::string& name) {
  const Deadline began = Clock::now();
  DSEC_TRY(keys, list_records(store_, stem_for(name)));
  DSEC_CHECK(keys.empty() ? History() : with_remedy(fetch(keys.back(), began), name));
  return {};
}

Result<std::vector<History>> Names::read_all(std::vector<std::string>* damaged) {
  const Deadline began = Clock::now();
  DSEC_TRY(keys, list_records(store_, kPrefix));
  std::vector<History> all(keys.size());
  std::mutex mutex;
  DSEC_CHECK(in_parallel(keys.size(), kParallelRequests, [&](size_t index) -> Result<> {
    auto history = is_last_of_its_name(keys, index) ? load(keys[index], began) : History();
    if (history) {
      all[index] = std::move(*history);
    } else if (is_damaged(history) && damaged != nullptr) {
      const std::lock_guard lock(mutex);
      damaged->insert(std::ranges::lower_bound(*damaged, keys[index]), keys[index]);
    } else {
      if (is_damaged(history)) {
        history.error().message += cat("; import its image again with --replace, or give the ",
                                       "image up with \"dsec image rm ", keys[index], '"');
      }
      return Failure(history.error());
    }
    return {};
  }));
  std::erase_if(all, [](const History& history) { return history.empty(); });
  std::ranges::sort(
      all, {}, [](const History& history) -> const std::string& { return history.back()->name; });
  return all;
}

Result<History> Names::update(const std::string& name, bool over_damage, const Change& change,
                              bool wait) {
  constexpr int kAttempts = 100;
  const std::string stem = stem_for(name);
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const Deadline began = Clock::now();
    DSEC_TRY(keys, list_records(store_, stem));
    auto before = keys.empty() ? History() : fetch(keys.back(), began);
    // A node that read the record while it was whole writes it anew, with nothing lost.
    const auto recalled = is_damaged(before) ? recall(keys.back()) : std::nullopt;
    if (!before && !recalled && !(over_damage && is_damaged(before))) {
      return with_remedy(before, name);
    }
    DSEC_TRY(next, change(before.value_or(recalled.value_or(History()))));
    if (before == next) {
      return next;
    }
    const std::string record = encode_history(name, next);
    if (record.size() > kLargestRecord) {
      return fail(Code::too_large, "the name has had too many contents; remove some with ",
                  "\"dsec image rm NAME@DIGEST\"");
    }
    const std::string key = key_for(stem, keys.empty() ? 1 : *number_in(keys.back()) + 1);
    const auto won = store_.put_new(key, record);
    if (!won) {
      const std::lock_guard lock(mutex_);
      known_.erase(stem);  // It may have been written all the same.
      return Failure(won.error());
    }
    if (*won) {
      remember(key, next, began);
      if (wait && shared_ && before != History()) {
        std::this_thread::sleep_for(kNameLease);
      }
      return next;
    }
  }
  return fail(Code::store_unavailable, "others keep changing ", quote(name), "; try again");
}

Result<bool> Names::remove_damaged(const std::string& key) {
  if (!key.starts_with(kPrefix) || !number_in(key) || !store::check_key(key)) {
    return false;
  }
  const Deadline began = Clock::now();
  DSEC_TRY(keys, list_records(store_, stem_of(key)));
  if (keys.empty() || keys.back() != key) {
    return false;
  }
  if (const auto history = fetch(key, began); !is_damaged(history)) {
    return history ? Result<bool>(false) : Failure(history.error());
  }
  // No one reads the name in an empty record, so the key stands in for it.
  const std::string next = key_for(stem_of(key), *number_in(key) + 1);
  DSEC_TRY(won, store_.put_new(next, encode_history(key, {})));
  if (won) {
    remember(next, {}, began);
  }
  return won;
}

// A name's last record stays for good, even an empty one, so that no number is used twice.
Result<> Names::prune(int64_t before_ms) {
  DSEC_TRY(keys, list_records(store_, kPrefix));
  return in_parallel(keys.size(), kParallelRequests, [&](size_t index) -> Result<> {
    if (is_last_of_its_name(keys, index)) {
      return {};
    }
    const auto successor = store_.status(keys[index + 1]);
    return successor && successor->modified_at_ms < before_ms ? store_.remove(keys[index]) : ok();
  });
}

}  // namespace dsec::image
