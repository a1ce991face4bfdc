// One durable rollout's objects in the store. All of it blocks.
#pragma once

#include "node/durable/segment.h"
#include "store/object_store.h"

namespace dsec {

// Stands for a job and a key, in the store and in etcd.
std::string rollout_name(std::string_view job, std::string_view key);

struct LastSegment {
  uint64_t number = 0;
  Segment segment;
};

class Archive {
 public:
  Archive(ObjectStore& store, std::string name) : store_(store), name_(std::move(name)) {}

  Result<std::optional<LastSegment>> last() const;
  // Damage, or a gap, is log_damaged.
  Result<Segment> read(uint64_t number) const;
  // False if another has that number.
  Result<bool> append(uint64_t number, const Segment& segment) const;

  // Files that segments refer to.
  static std::string content_file(std::string_view writer, uint64_t index) {
    return cat("content-", writer, '-', index);
  }
  static std::string layer_file(std::string_view digest);
  static std::string baseline_file(uint64_t entry) { return cat("baseline-", entry); }
  std::string key_of(std::string_view file) const;
  Result<> put_file(std::string_view file, int source) const;
  // Gives its SHA-256.
  Result<std::string> fetch_file(std::string_view file, int target) const;

  // Leaves a mark, by which sweep_archives finds it once it is old.
  Result<> mark() const;

 private:
  ObjectStore& store_;
  std::string name_;
};

constexpr unsigned kArchiveShards = 64;

// Removes those of one shard that have had no segment for that long. Gives their names.
Result<std::vector<std::string>> sweep_archives(ObjectStore& store, unsigned shard,
                                                Duration retention);

}  // namespace dsec
