// Keeps garbage collection, on any node, from layers that are in use, with no lock.
//
// Whoever needs layers writes a hold, and then looks for sweeps. A collector writes a sweep of
// what it means to remove, and then looks for holds. So at least one of the two sees the other.
// Holds never expire, since sandboxes outlive their server.
#pragma once

#include <mutex>
#include <set>

#include "image/records.h"
#include "store/object_store.h"

namespace dsec::image {

constexpr std::string_view kHoldsPrefix = "holds/";
constexpr std::string_view kSweepsPrefix = "sweeps/";

// A collector removes nothing once its sweep is this old. One three times as old is a dead one's.
constexpr Duration kSweepLease = 5min;

// While it lives, Holds::tidy leaves this key in the store.
using Hold = std::shared_ptr<const std::string>;

// Any thread may call any method, and all but `resume` block.
class Holds {
 public:
  Holds(ObjectStore& store, std::string node_id, std::string node_name);

  // From its return on, those of the layers that are in the store stay there.
  Result<Hold> hold(const std::vector<Layer>& layers);

  // A hold that an earlier server of this node took.
  Hold resume(const std::string& key);

  Result<Hold> announce_sweep(std::vector<std::string> digests);

  // Removes this node's holds that no longer live, a killed server's too.
  Result<> tidy();

  // For a node that is gone for good. Gives how many holds it had.
  Result<size_t> forget_node(const std::string& node_id);

  // The keys that have the form of a hold or a sweep. Other programs leave files in folders too.
  Result<std::vector<std::string>> list(std::string_view prefix);

  // Nothing, if it has gone since it was listed.
  Result<std::optional<LayerList>> read(const std::string& key);

  // Whether a sweep's collector must have died. `now_ms` is by the store's clock.
  Result<bool> is_abandoned(const std::string& sweep_key, int64_t now_ms);

  const std::string& node_id() const { return node_id_; }

 private:
  Result<Hold> write(std::string_view prefix, std::vector<std::string> digests);
  Failure no_such_holder(const std::string& given);
  Result<bool> is_being_swept(const std::vector<Layer>& layers, const std::string& hold_key);

  ObjectStore& store_;
  std::string node_id_;
  std::string node_name_;
  std::mutex mutex_;
  std::vector<std::weak_ptr<const std::string>> live_;
};

// The node whose hold or sweep a key is.
std::string_view node_of(std::string_view key);

}  // namespace dsec::image
