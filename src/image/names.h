// What each name stands for, in a store that many nodes change with no lock.
//
// A name is a series of records that never change, of which the last counts. A change is the
// exclusive creation of the next, so of two at once one wins, and the other starts again.
#pragma once

#include <map>
#include <mutex>

#include "image/records.h"
#include "store/object_store.h"

namespace dsec::image {

// How long a node trusts what it has read of a shared store's name. Whoever changes a name waits
// this long before saying so, so no create that follows can get the old content.
constexpr Duration kNameLease = 1s;

// Any thread may call any method.
class Names {
 public:
  Names(ObjectStore& store, bool shared) : store_(store), shared_(shared) {}

  // From memory, without blocking. Empty unless the name is certain to have these images; with
  // `however_old`, unless it had them when last read.
  History known(std::string_view name, bool however_old) const;

  Result<History> read(const std::string& name);

  // Reads the name's record from the store, whatever this node remembers of it.
  Result<> verify(const std::string& name);

  // By name. The keys of damaged records go to `damaged`; without it, one is an error.
  Result<std::vector<History>> read_all(std::vector<std::string>* damaged);

  // `change` may be called more than once. With `over_damage`, a damaged name counts as empty.
  // Without `wait`, the caller must let kNameLease pass before it tells of the change.
  using Change = std::function<Result<History>(History)>;
  Result<History> update(const std::string& name, bool over_damage, const Change& change,
                         bool wait = true);

  // Removes a name that is known only by its damaged record's key. False if `key` is not one. As
  // above, the caller waits.
  Result<bool> remove_damaged(const std::string& key);

  // Removes records that were superseded before `before_ms`, by the store's clock.
  Result<> prune(int64_t before_ms);

 private:
  struct Known {
    std::string key;
    History history;
    Deadline read_at;
    Deadline first_read_at;
    bool settled = false;  // Whether the record need never be fetched again.
  };

  Result<History> fetch(const std::string& key, Deadline listed_at);
  std::optional<History> recall(const std::string& key) const;
  Result<History> load(const std::string& key, Deadline listed_at);
  void remember(const std::string& key, const History& history, Deadline read_at);

  ObjectStore& store_;
  bool shared_;
  mutable std::mutex mutex_;  // Never held across a request, since the event loop takes it.
  std::map<std::string, Known, std::less<>> known_;  // By the stem of their keys.
};

}  // namespace dsec::image
