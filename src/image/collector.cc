#include "image/collector.h"

#include <algorithm>

#include "base/log.h"
#include "base/parallel.h"
#include "image/reference.h"
#include "image/reserve.h"
#include "image/stored_layers.h"

namespace dsec::image {
namespace {

// Few enough to be removed well within a sweep's lease.
constexpr size_t kLayersPerSweep = 2000;

// Long enough for any listing or change of a name that was under way to have ended.
constexpr Duration kRecordGrace = 24h;

struct Needs {
  std::set<std::string> named;
  std::map<std::string, std::set<std::string>> held;  // By node.
  std::map<std::string, std::string> node_names;

  bool has(const std::string& digest) const {
    return named.contains(digest) || std::ranges::any_of(held, [&](const auto& node) {
             return node.second.contains(digest);
           });
  }
};

class Collector {
 public:
  Collector(ObjectStore& store, Names& names, Holds& holds, Meter& meter)
      : store_(store), names_(names), holds_(holds), meter_(meter) {}

  Result<Collected> run(bool dry_run) {
    meter_.begin("finding unused layers");
    DSEC_CHECK(list_layers());
    DSEC_TRY(needs, read_needs());
    std::vector<std::string> unused;
    for (const auto& [digest, keys] : keys_) {
      if (!needs.has(digest)) {
        unused.push_back(digest);
      }
    }
    note_holders(needs);
    meter_.begin("removing layers");
    for (std::span rest(unused); !rest.empty();) {
      const auto batch = rest.first(std::min(rest.size(), kLayersPerSweep));
      rest = rest.subspan(batch.size());
      DSEC_CHECK(dry_run ? remove(batch, true, kNever) : sweep({batch.begin(), batch.end()}));
    }
    DSEC_CHECK(dry_run ? ok() : remove_leftovers());
    return std::move(collected_);
  }

 private:
  Result<> list_layers() {
    DSEC_TRY(keys, store_.list(std::string(kLayersPrefix)));
    for (std::string& key : keys) {
      const std::string digest = "sha256:" + key.substr(key.rfind('/') + 1, 64);
      if (is_digest(digest) && key.starts_with(layer_stem(digest) + '.')) {
        keys_[digest].push_back(std::move(key));
      }
    }
    return {};
  }

  // Holds first: an import writes its name before it lets go of its hold.
  Result<Needs> read_needs() {
    Needs needs;
    std::mutex mutex;
    DSEC_TRY(keys, holds_.list(kHoldsPrefix));
    DSEC_CHECK(in_parallel(keys.size(), kParallelRequests, [&](size_t index) -> Result<> {
      DSEC_TRY(hold, holds_.read(keys[index]));
      if (hold) {
        const std::string node(node_of(keys[index]));
        const std::lock_guard lock(mutex);
        needs.held[node].insert(hold->digests.begin(), hold->digests.end());
        needs.node_names[node] = hold->node_name;
      }
      return {};
    }));
    DSEC_TRY(histories, names_.read_all(nullptr));
    for (const History& history : histories) {
      for (const ImagePtr& image : history) {
        for (const Layer& layer : image->layers) {
          needs.named.insert(layer.digest);
        }
      }
    }
    DSEC_CHECK(meter_.advance(0));
    return needs;
  }

  void note_holders(const Needs& needs) {
    for (const auto& [node, digests] : needs.held) {
      const auto count = std::ranges::count_if(
          digests, [&](const std::string& digest) { return !needs.named.contains(digest); });
      if (count > 0) {
        collected_.holders.push_back({node, needs.node_names.at(node), static_cast<uint64_t>(count),
                                      node == holds_.node_id()});
      }
    }
  }

  Result<Hold> announce(const std::vector<std::string>& digests) {
    auto announced =
        with_reserve(store_, Claim::collection, [&] { return holds_.announce_sweep(digests); });
    if (!announced && announced.error().os_error == ENOSPC) {
      announced.error().message +=
          "; its reserve is used up too, so free 1 MB there by other means, and try again";
    }
    return announced;
  }

  Result<> sweep(std::vector<std::string> digests) {
    const Deadline lease_ends = after(kSweepLease);
    DSEC_TRY(announced, announce(digests));
    const auto removed = read_needs().and_then([&](const Needs& needs) -> Result<> {
      // A store that went away meanwhile, such as a mount, would have looked empty.
      if (!store_.status(*announced)) {
        return fail(Code::store_unavailable, "the store went away during garbage collection");
      }
      std::erase_if(digests, [&](const std::string& digest) { return needs.has(digest); });
      return remove(digests, false, lease_ends);
    });
    // A removal that may yet arrive must still be announced, so that sweep is left to expire.
    const auto ended = in_doubt_ ? ok() : store_.remove(*announced);
    return removed ? ended : removed;
  }

  Result<> remove(std::span<const std::string> digests, bool dry_run, Deadline lease_ends) {
    std::mutex mutex;
    return in_parallel(digests.size(), kParallelRequests, [&](size_t index) -> Result<> {
      uint64_t bytes = 0;
      for (const std::string& key : keys_.at(digests[index])) {
        bytes += store_.status(key).value_or(ObjectStatus()).size;
        if (Clock::now() >= lease_ends) {
          return fail(Code::store_unavailable, "the store is too slow to collect; try again");
        }
        DSEC_CHECK(dry_run ? ok() : remove_object(key));
      }
      const std::lock_guard lock(mutex);
      ++collected_.removed_layers;
      collected_.freed_bytes += bytes;
      return meter_.advance(bytes);
    });
  }

  // A slow success may have been a second attempt.
  Result<> remove_object(const std::string& key) {
    const Deadline prompt_until = after(4s);
    auto removed = store_.remove(key);
    if (!removed || Clock::now() > prompt_until) {
      in_doubt_ = true;
    }
    return removed;
  }

  Result<> remove_leftovers() {
    // An empty sweep, only to read the store's clock.
    DSEC_TRY(probe, announce({}));
    const int64_t now_ms = store_.status(*probe).value_or(ObjectStatus()).modified_at_ms;
    DSEC_CHECK(store_.remove(*probe));
    DSEC_TRY(sweeps, holds_.list(kSweepsPrefix));
    for (const std::string& key : sweeps) {
      DSEC_TRY(abandoned, holds_.is_abandoned(key, now_ms));
      DSEC_CHECK(abandoned ? store_.remove(key) : ok());
    }
    DSEC_CHECK(names_.prune(now_ms - kRecordGrace / 1ms));
    if (const auto discarded = store_.discard_unfinished(false); !discarded) {
      log_warning("unfinished uploads were not freed: ", discarded.error().message);
    }
    if (!keys_.empty()) {
      fill_reserve(store_);
    }
    return {};
  }

  ObjectStore& store_;
  Names& names_;
  Holds& holds_;
  Meter& meter_;
  std::map<std::string, std::vector<std::string>> keys_;  // By the layer's digest.
  Collected collected_;
  std::atomic<bool> in_doubt_ = false;
};

}  // namespace

Result<Collected> collect_garbage(ObjectStore& store, Names& names, Holds& holds, bool dry_run,
                                  Meter& meter) {
  return Collector(store, names, holds, meter).run(dry_run);
}

}  // namespace dsec::image
