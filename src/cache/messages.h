// What the server and the cache process say to each other: one request for each connection, which
// may be answered with Failed. An old cache outlives an upgrade, so only add, and only at the end.
#pragma once

#include <atomic>

#include "agent/protocol/startup.h"
#include "image/image.h"

namespace dsec::cache {

// Under the state directory.
constexpr std::string_view kFolder = "cache";
constexpr std::string_view kSocket = "cache.sock";

// A layer's inode number, and in hex its file's name: the start of its digest. So a new worker
// needs no table to know what the kernel asks for.
using LayerId = uint64_t;
LayerId id_of(std::string_view digest);
std::string file_name_of(LayerId id);

// Both processes have one monotonic clock.
inline uint64_t ticks(Deadline time) { return std::max<int64_t>(time.time_since_epoch() / 1ns, 0); }
inline Deadline time_at(uint64_t count) { return Deadline(std::chrono::nanoseconds(count)); }

// Shared memory, by which the server can tell at no cost that there is nothing to ask about.
struct Pulse {
  static constexpr uint64_t kNow = INT64_MAX;
  std::atomic<uint64_t> last_failure;
  std::atomic<uint64_t> last_wait;  // kNow while any read waits for the store.
};

constexpr protocol::Type cache_type(uint8_t number) {
  return static_cast<protocol::Type>(192 + number);
}

struct Policy {
  uint64_t size_bytes = 0;  // Zero: a quarter of the disk.
  uint64_t patience_ms = 20'000;
  uint64_t fetch_bytes = 16 * kKiB;
  bool prefetch = true;
  DSEC_WIRE(size_bytes, patience_ms, fetch_bytes, prefetch)
};

// Starts the process, carrying its folder; and is sent again by each server. Answered with Ready.
struct Configure {
  static constexpr protocol::Type kType = cache_type(0);
  Policy policy;
  std::string node_id;
  std::string location;
  std::string endpoint;
  std::string region;
  std::string ca_file;
  std::string access_key;
  std::string secret_key;
  std::string session_token;
  DSEC_WIRE(policy, node_id, location, endpoint, region, ca_file, access_key, secret_key,
            session_token)
};

// The descriptors that Ready carries.
enum ReadyFd : size_t { kLayerFiles, kPulse, kSupervisor, kReadyFdCount };

struct Ready {
  static constexpr protocol::Type kType = cache_type(1);
  std::string instance;  // Mounts of another instance's files are dead.
  DSEC_WIRE(instance)
};

struct LayerName {
  std::string digest;
  uint64_t size_bytes = 0;
  std::string index_digest;
  DSEC_WIRE(digest, size_bytes, index_digest)
};

// Fetches indexes, so that the layers can be mounted, and starts to prefetch. Answered with Done.
struct Open {
  static constexpr protocol::Type kType = cache_type(2);
  std::vector<LayerName> layers;
  DSEC_WIRE(layers)
};

// Answered with Warmed until one is final. Closing the connection ends the work.
struct Warm {
  static constexpr protocol::Type kType = cache_type(3);
  std::vector<LayerName> layers;
  bool all = false;
  DSEC_WIRE(layers, all)
};

struct Warmed {
  static constexpr protocol::Type kType = cache_type(4);
  bool final = false;
  bool learned = false;
  uint64_t fetched_bytes = 0;
  uint64_t wanted_bytes = 0;
  uint64_t cached_bytes = 0;
  DSEC_WIRE(final, learned, fetched_bytes, wanted_bytes, cached_bytes)
};

// What the store has done to reads of these layers from `since` until now. Answered with Trouble.
struct Ask {
  static constexpr protocol::Type kType = cache_type(5);
  std::vector<LayerId> layers;
  std::string reader;  // A sandbox's cgroup. Others' failed reads are left out.
  uint64_t since = 0;
  // Not zero: failures count from this earlier time on, unless such an Ask was told of them.
  uint64_t unasked_since = 0;
  DSEC_WIRE(layers, reader, since, unasked_since)
};

struct Trouble {
  static constexpr protocol::Type kType = cache_type(6);
  std::string failure;   // Why a read failed or was given up, if one was.
  uint64_t late_ns = 0;  // With some read of the layers late, whoever's it was.
  uint64_t longest_late_ns = 0;
  uint64_t waited_ns = 0;  // With some read of this reader's waiting, late or not.
  DSEC_WIRE(failure, late_ns, longest_late_ns, waited_ns)
};

// Saves what has been learned, and perhaps drops layers that are not mounted. Answered with Status.
struct Tidy {
  static constexpr protocol::Type kType = cache_type(7);
  bool empty = false;         // All of them.
  bool drop_removed = false;  // Those that the store no longer has.
  bool let_go = false;        // Also remove the node's holds, since it is being shut down.
  DSEC_WIRE(empty, drop_removed, let_go)
};

// Answered with Status.
struct Describe {
  static constexpr protocol::Type kType = cache_type(8);
  std::vector<LayerId> layers;
  DSEC_WIRE(layers)
};

struct Status {
  static constexpr protocol::Type kType = cache_type(9);
  uint64_t size_bytes = 0;
  uint64_t used_bytes = 0;
  uint64_t read_bytes = 0;
  uint64_t fetched_bytes = 0;
  uint64_t fetches = 0;
  uint64_t failed_reads = 0;
  uint64_t freed_bytes = 0;            // By this Tidy.
  std::vector<uint64_t> cached_bytes;  // Of each layer in Describe.
  bool holds_stay = false;             // This Tidy was to remove them, and could not.
  DSEC_WIRE(size_bytes, used_bytes, read_bytes, fetched_bytes, fetches, failed_reads, freed_bytes,
            cached_bytes, holds_stay)
};

}  // namespace dsec::cache
