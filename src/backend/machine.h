// What an instance that is a virtual machine has besides. Only the event loop calls it.
#pragma once

#include "backend/backend.h"
#include "image/snapshot.h"

namespace dsec {

// Root in a guest can bring about a halt or a silence, so those are the sandbox's own doing.
enum class Fate : uint8_t { alive, halted, unresponsive, lost };

// Keys that are down together, by QEMU's names.
using Chord = std::vector<std::string>;

enum class Button : uint8_t { none, left, middle, right, wheel_up, wheel_down };
enum class Gesture : uint8_t { click, double_click, press, release };

struct ConsoleText {
  uint64_t offset = 0;  // Later than was asked for, if the start has been dropped.
  std::string bytes;
};

class Machine {
 public:
  virtual ~Machine() = default;

  virtual bool is_emulated() const = 0;
  virtual bool has_agent() const = 0;

  // As last seen. It is watched while it has a process.
  virtual Fate fate() const = 0;
  // For when its agent has failed. Never gives alive.
  virtual Task<Fate> diagnose() = 0;

  // Writes it to disk and ends its process. Streams to its agent stay open, and wait. After a
  // failure of either, it is as it was before, or else lost.
  virtual bool is_suspended() const = 0;
  virtual uint64_t suspended_bytes() const = 0;  // The memory that it needs back.
  virtual Task<Result<>> suspend() = 0;
  virtual Task<Result<>> resume(const InstanceSpec& spec) = 0;

  // Writes into an empty folder what InstanceSpec::saved takes. Gives its size.
  virtual Task<Result<uint64_t>> save(int folder) = 0;

  // As Instance::freeze and thaw, with the guest's help.
  virtual Task<Result<>> freeze_work(bool frozen) = 0;
  // As Instance::kill_work, but it waits for the guest to have done so.
  virtual Task<Result<>> end_work(Duration patience) = 0;
  // While the work is frozen. What it gives blocks, and is for a worker thread.
  virtual Task<Result<image::OpenRoot>> open_changes(int scratch) = 0;

  // Plugs into its network card, in place of whoever was. Gives a non-blocking stream of Ethernet
  // frames, each behind its length as 4 bytes, big-endian. It ends with the VM's process, so a
  // resume needs a new one. A guest with an agent has then set up its card, unless it refuses to,
  // which is no error; see protocol::kGuestAddress.
  virtual Task<Result<Fd>> connect_network() = 0;

  // A non-blocking stream to a TCP port on the guest's loopback. It outlasts a pause. If nothing
  // listens there, the os_error is ECONNREFUSED.
  virtual Task<Result<Fd>> connect_port(uint16_t port, Deadline deadline) = 0;

  virtual Result<ConsoleText> read_console(uint64_t offset) const = 0;
  virtual Result<> write_console(std::string_view bytes) const = 0;

  // For a full VM, which has a screen, a keyboard and a mouse. It must not be suspended.
  virtual Task<Result<std::string>> screenshot() = 0;  // A PNG file.
  virtual Task<Result<>> press(const std::vector<Chord>& chords) = 0;
  virtual Task<Result<>> point(uint32_t x, uint32_t y, Button button, Gesture gesture) = 0;
  virtual Task<Result<Fd>> open_vnc() = 0;
};

}  // namespace dsec
