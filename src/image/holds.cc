#include "image/holds.h"

#include <algorithm>

#include "base/crypto.h"
#include "base/parallel.h"
#include "image/stored_layers.h"

namespace dsec::image {
namespace {

constexpr Duration kSweepPatience = 20s;

constexpr size_t kRandomBytes = 8;

bool is_hex(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

// holds/NODE/RANDOM, or sweeps/NODE.RANDOM.
bool is_well_formed(std::string_view key) {
  const std::string_view node = node_of(key);
  const std::string start =
      key.starts_with(kHoldsPrefix) ? cat(kHoldsPrefix, node, '/') : cat(kSweepsPrefix, node, '.');
  return is_hex(node) && key.starts_with(start) && key.size() == start.size() + 2 * kRandomBytes &&
         is_hex(key.substr(start.size()));
}

Result<> remove_all(ObjectStore& store, const std::vector<std::string>& keys) {
  return in_parallel(keys.size(), kParallelRequests,
                     [&](size_t index) { return store.remove(keys[index]); });
}

}  // namespace

std::string_view node_of(std::string_view key) {
  key.remove_prefix(key.find('/') + 1);
  return key.substr(0, key.find_first_of("/."));
}

Holds::Holds(ObjectStore& store, std::string node_id, std::string node_name)
    : store_(store), node_id_(std::move(node_id)), node_name_(std::move(node_name)) {}

Hold Holds::resume(const std::string& key) {
  auto hold = std::make_shared<const std::string>(key);
  const std::lock_guard lock(mutex_);
  live_.push_back(hold);
  return hold;
}

// No key is used twice, so a removal that arrives late cannot take a newer hold.
Result<Hold> Holds::write(std::string_view prefix, std::vector<std::string> digests) {
  Hold hold = resume(cat(prefix, random_hex(kRandomBytes)));
  DSEC_CHECK(store_.put(*hold, encode_layer_list({node_name_, std::move(digests)})));
  return hold;
}

Result<Hold> Holds::announce_sweep(std::vector<std::string> digests) {
  return write(cat(kSweepsPrefix, node_id_, '.'), std::move(digests));
}

Result<Hold> Holds::hold(const std::vector<Layer>& layers) {
  std::vector<std::string> digests;
  for (const Layer& layer : distinct(layers)) {
    digests.push_back(layer.digest);
  }
  DSEC_TRY(hold, write(cat(kHoldsPrefix, node_id_, '/'), std::move(digests)));
  for (const Deadline deadline = after(kSweepPatience); Clock::now() < deadline;) {
    DSEC_TRY(contested, is_being_swept(layers, *hold));
    if (!contested) {
      return hold;
    }
    std::this_thread::sleep_for(100ms);
  }
  return fail(Code::store_unavailable,
              "garbage collection is removing one of its layers; try again");
}

Result<bool> Holds::is_being_swept(const std::vector<Layer>& layers, const std::string& hold_key) {
  DSEC_TRY(keys, list(kSweepsPrefix));
  for (const std::string& key : keys) {
    const auto sweep = read(key);
    if (!sweep && sweep.error().os_error != EBADMSG) {
      return Failure(sweep.error());
    }
    const auto is_listed = [&](const Layer& layer) {
      return std::ranges::count((*sweep)->digests, layer.digest) > 0;
    };
    if (!sweep || (*sweep && std::ranges::any_of(layers, is_listed))) {
      const auto ours = store_.status(hold_key);
      DSEC_TRY(abandoned, is_abandoned(key, ours ? ours->modified_at_ms : 0));
      if (!abandoned) {
        return true;
      }
    }
  }
  return false;
}

Result<bool> Holds::is_abandoned(const std::string& sweep_key, int64_t now_ms) {
  const auto status = store_.status(sweep_key);
  if (!status) {
    return status.error().code == Code::not_found ? Result<bool>(true) : Failure(status.error());
  }
  return now_ms - status->modified_at_ms > 3 * kSweepLease / 1ms;
}

Result<std::vector<std::string>> Holds::list(std::string_view prefix) {
  DSEC_TRY(keys, store_.list(std::string(prefix)));
  std::erase_if(keys, [](const std::string& key) { return !is_well_formed(key); });
  return std::move(keys);
}

Result<std::optional<LayerList>> Holds::read(const std::string& key) {
  auto record = store_.get(key, 4 * kMiB).and_then(decode_layer_list);
  if (record) {
    return std::move(*record);
  }
  Error& error = record.error();
  if (error.code == Code::not_found) {
    // Believed only if a listing agrees: a file system may still remember the name as missing.
    DSEC_TRY(again, list(key));
    if (again.empty()) {
      return std::nullopt;
    }
  }
  if (error.os_error == EBADMSG && key.starts_with(kHoldsPrefix)) {
    error.message += cat("; run \"dsec down\" on node ", node_of(key),
                         ", or if that is gone for good, pass its id to --forget-node");
  }
  error.code = Code::store_unavailable;
  return fail_within(error, "the store's record ", key);
}

Result<> Holds::tidy() {
  DSEC_TRY(keys, list(cat(kHoldsPrefix, node_id_, '/')));
  // Only now, since a key lives before it is written.
  std::set<std::string> living;
  {
    const std::lock_guard lock(mutex_);
    std::erase_if(live_, [](const auto& weak) { return weak.expired(); });
    for (const auto& weak : live_) {
      if (const Hold hold = weak.lock()) {
        living.insert(*hold);
      }
    }
  }
  std::erase_if(keys, [&](const std::string& key) { return living.contains(key); });
  return remove_all(store_, keys);
}

// A name is not taken in place of an id, since a live node may have the same one.
Failure Holds::no_such_holder(const std::string& given) {
  std::set<std::string_view> seen;
  std::string ids;
  const auto keys = list(kHoldsPrefix).value_or(std::vector<std::string>());
  for (const std::string& key : keys) {
    if (!seen.insert(node_of(key)).second) {
      continue;
    }
    if (const auto hold = read(key); hold && *hold && (*hold)->node_name == given) {
      ids += cat(ids.empty() ? "" : ", ", node_of(key),
                 node_of(key) == node_id_ ? " (this node)" : "");
    }
  }
  if (!ids.empty()) {
    return fail(Code::invalid_request, quote(given), " is a node's name; give its id: ", ids);
  }
  return fail(Code::not_found, "no node with the id ", quote(given), " holds anything; ",
              "\"dsec gc --dry-run\" lists the ids of those that do");
}

Result<size_t> Holds::forget_node(const std::string& node_id) {
  if (node_id == node_id_) {
    return fail(Code::invalid_request, "that is this node; \"dsec down\" frees its holds");
  }
  DSEC_TRY(keys,
           is_hex(node_id) ? list(cat(kHoldsPrefix, node_id, '/')) : std::vector<std::string>());
  if (keys.empty()) {
    return no_such_holder(node_id);
  }
  DSEC_CHECK(remove_all(store_, keys));
  return keys.size();
}

}  // namespace dsec::image
