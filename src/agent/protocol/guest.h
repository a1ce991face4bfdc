// What the server says to a VM itself, as opposed to the agent in it. Old guests outlive an
// upgrade, so the rules of messages.h hold here too.
#pragma once

#include "agent/protocol/messages.h"

namespace dsec::protocol {

// The name of the virtio serial port that carries the relay.
constexpr std::string_view kGuestPort = "dsec.relay";

// The serial numbers of a microVM's disks. A layer's goes on with its place, counted from 1.
constexpr std::string_view kLayerDisk = "layer";
constexpr std::string_view kOwnDisk = "own";

// Each VM has a link of its own, so all have the same addresses.
constexpr std::string_view kGuestMac{"\x02\x00\xc6\x12\x00\x02", 6};
constexpr const char* kGuestAddress = "198.18.0.2";
constexpr const char* kGuestMask = "255.255.255.252";
constexpr const char* kGuestRouter = "198.18.0.1";  // And its resolver.
constexpr uint32_t kGuestMtu = 65520;               // 1500 on a card other than virtio's.

// What a stream of the relay is for. On one to a TCP port, the guest first sends one byte to say
// that it has connected, and each direction ends by itself. Opening one for the network sets up
// the card, as far as it is not, and is answered with Done: a control request would cost a fork.
enum class Service : uint8_t { agent, control, port, network };

constexpr Type guest_type(uint8_t number) { return static_cast<Type>(64 + number); }

// A note of the relay, sent whenever the VM starts to run.
struct Wake {
  uint64_t unix_ns = 0;
  std::string entropy;
  DSEC_WIRE(unix_ns, entropy)
};

struct Extent {
  uint64_t offset = 0;
  uint64_t size = 0;
  DSEC_WIRE(offset, size)
};

// Starts the agent. Answered with Done.
struct Boot {
  static constexpr Type kType = guest_type(0);
  std::vector<Extent> layers;  // The topmost first. With DAX, they lie in persistent memory.
  bool dax = false;
  std::string workdir;
  std::string user;
  uint64_t memory_bytes = 0;
  uint64_t disk_bytes = 0;
  uint32_t pids = 0;
  uint64_t cpu_millis = 0;
  DSEC_WIRE(layers, dax, workdir, user, memory_bytes, disk_bytes, pids, cpu_millis)
};

// Asks a microVM about its own disk, which is a full VM's. Answered with Inspected.
struct Inspect {
  static constexpr Type kType = guest_type(1);
  bool install_agent = false;
  DSEC_WIRE(install_agent)
};

struct Inspected {
  static constexpr Type kType = guest_type(2);
  bool has_linux = false;
  bool has_agent = false;
  bool needs_uefi = false;
  DSEC_WIRE(has_linux, has_agent, needs_uefi)
};

// These two are answered with Done. A freeze also writes all files to the disk.
struct Freeze {
  static constexpr Type kType = guest_type(3);
  bool frozen = false;
  DSEC_WIRE(frozen)
};

struct KillWork {
  static constexpr Type kType = guest_type(4);
  DSEC_WIRE()
};

// A file of a microVM's changes, or of its merged root. No link is followed.
struct Place {
  bool merged = false;
  std::string path;  // Relative.
  DSEC_WIRE(merged, path)
};

// Answered with Found.
struct Look {
  static constexpr Type kType = guest_type(5);
  Place place;
  DSEC_WIRE(place)
};

struct Attribute {
  std::string name;
  std::string value;
  DSEC_WIRE(name, value)
};

struct Found {
  static constexpr Type kType = guest_type(6);
  uint32_t mode = 0;  // Zero: there is none.
  uint32_t uid = 0;
  uint32_t gid = 0;
  uint64_t size = 0;
  uint64_t mtime_s = 0;
  uint32_t mtime_ns = 0;
  uint64_t device = 0;
  uint64_t inode = 0;
  uint64_t links = 0;
  std::vector<Attribute> xattrs;
  std::string content;  // A link's target, or all of a small file.
  uint64_t ctime_s = 0;
  uint32_t ctime_ns = 0;
  DSEC_WIRE(mode, uid, gid, size, mtime_s, mtime_ns, device, inode, links, xattrs, content, ctime_s,
            ctime_ns)
};

// Answered with Part: a file's next data from `offset` on, or a folder's next names, each ending
// in a NUL. There are no bytes at the end.
struct Fetch {
  static constexpr Type kType = guest_type(7);
  Place place;
  uint64_t offset = 0;
  DSEC_WIRE(place, offset)
};

struct Part {
  static constexpr Type kType = guest_type(8);
  uint64_t next_offset = 0;
  std::string bytes;
  DSEC_WIRE(next_offset, bytes)
};

}  // namespace dsec::protocol
