// The packets that start containers. Both ends come from the same build, and no code from an
// image has run yet, so these may change freely.
#pragma once

#include "agent/protocol/messages.h"
#include "os/daemon.h"
#include "os/socket.h"

namespace dsec::protocol {

// Where a new dsec-agent process finds the socket on which it is told its role.
constexpr int kControlFd = kDaemonControlFd;

constexpr uint32_t kIdsPerSandbox = 65536;
// So that the host's OOM killer picks sandboxes before anything else.
constexpr int kSandboxOomScore = 500;
constexpr std::string_view kHostName = "sandbox";

// The paths of the namespace that the keeper holds.
constexpr std::string_view kKeptState = "/state";
constexpr std::string_view kKeptLayers = "/layers";
constexpr std::string_view kKeptScratch = "/scratch";

constexpr Type startup_type(uint8_t number) { return static_cast<Type>(128 + number); }

// Role: make the mount namespace for layers, and hold it until killed. Answered with Done.
struct Keep {
  static constexpr Type kType = startup_type(0);
  std::string state_directory;
  DSEC_WIRE(state_directory)
};

// The keeper also holds an inotify instance, as this descriptor.
constexpr int kKeptInotifyFd = 4;

// Role: answer and record the calls that a launcher's filter passes on, until no process has that
// filter. Answered with Done. A Carry follows, with the listener and the folder of containers, and
// is answered with Spawned.
struct Witness {
  static constexpr Type kType = startup_type(6);
  DSEC_WIRE()
};

// Role: answer Spawn until the socket closes. Answered with Done, and then with a Carry that has
// the filter's listener, unless the kernel gave none.
struct Launch {
  static constexpr Type kType = startup_type(1);
  std::string seccomp_program;
  bool merges_pages = false;  // KSM may merge its containers' memory.
  DSEC_WIRE(seccomp_program, merges_pages)
};

// Carries the new container's control socket. Answered with Spawned.
struct Spawn {
  static constexpr Type kType = startup_type(2);
  uint32_t agent_uid = 0;
  uint32_t first_id = 0;
  bool shares_network = false;  // The launcher's.
  DSEC_WIRE(agent_uid, first_id, shares_network)
};

// The container then sets up all that needs no image, and says Done on its control socket.
struct Spawned {
  static constexpr Type kType = startup_type(3);
  uint32_t pid = 0;
  DSEC_WIRE(pid)
};

// The descriptors that Activate carries. The `tasks` files of v1 cgroups, if any, follow them.
enum ActivateFd : size_t {
  kRootMount,
  kListener,
  kWorkCgroup,
  kOomCounter,
  kMemoryStat,
  kPidsCurrent,
  kActivateFdCount,
};

// What a container's first process does.
enum class Role : uint8_t { agent, jailer, worker };

constexpr int kFirstPassedFd = 10;

// The first descriptors of a jailer. It keeps the last two, which are its cable's, from its
// program.
enum JailerFd : size_t { kJailerLog, kCableListener, kCableEnd };

// Any number go before Activate. Each carries a detached mount for `target`, or with no target a
// descriptor for the role's program.
struct Carry {
  static constexpr Type kType = startup_type(5);
  std::string target;
  DSEC_WIRE(target)
};

// Turns a blank container into a sandbox. Answered with Done.
struct Activate {
  static constexpr Type kType = startup_type(4);
  std::vector<std::string> env;
  std::string workdir;
  std::string user;
  uint64_t memory_bytes = 0;
  uint64_t disk_bytes = 0;
  uint32_t pids = 0;
  std::vector<uint32_t> cpus;  // None: all.
  Role role = Role::agent;
  std::vector<std::string> argv;
  DSEC_WIRE(env, workdir, user, memory_bytes, disk_bytes, pids, cpus, role, argv)
};

// A command that starts in a sandbox at its process limit may pass the limit by this much.
constexpr uint32_t kSpareProcesses = 32;

struct Envelope {
  wire::Frame frame;
  std::vector<Fd> fds;
};

inline Result<Envelope> receive_envelope(int socket, Deadline deadline) {
  DSEC_TRY(packet, receive_packet(socket, deadline));
  DSEC_TRY(header, wire::parse_header(packet.bytes, kLargestPacket));
  return Envelope{{header.type, packet.bytes.substr(wire::kHeaderSize)}, std::move(packet.fds)};
}

inline Result<> receive_done(int socket, Deadline deadline) {
  DSEC_TRY(envelope, receive_envelope(socket, deadline));
  DSEC_CHECK(decode_answer<Done>(envelope.frame));
  return {};
}

// Sends Done or Failed, and gives the result back.
inline Result<> report(int socket, Result<> result) {
  const auto answer = result ? wire::encode(Done{}) : wire::encode(failed(result.error()));
  DSEC_CHECK(send_packet(socket, answer));
  return result;
}

}  // namespace dsec::protocol
