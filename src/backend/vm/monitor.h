// The program that runs a VM, as the rest of this folder sees it.
#pragma once

#include "backend/container/fittings.h"
#include "backend/machine.h"
#include "backend/vm/hardware.h"

namespace dsec::vm {

// The guest's kernel and its initramfs.
struct KernelFiles {
  std::string kernel;
  std::string initramfs;
};

// One start of a monitor. The VM's memory, disk and serial lines are the files of hardware.h.
struct Launch {
  const Hardware& hardware;
  int folder = -1;
  std::string folder_path;
  std::span<const LayerFile> layers;    // For a microVM to mount, the topmost first.
  bool restores = false;                // It waits for Monitor::restore.
  const KernelFiles* kernel = nullptr;  // For a microVM that does not.
};

// Where each layer lies in the guest's persistent memory. The last is one past the end.
std::vector<uint64_t> pmem_offsets(std::span<const LayerFile> layers);

// A running monitor. Its VM starts out stopped.
class Monitor {
 public:
  virtual ~Monitor() = default;

  virtual Task<Result<>> run() = 0;
  // No device touches the memory or the disk after this, until run().
  virtual Task<Result<>> stop() = 0;

  // All of the state but the memory and the disk.
  virtual Task<Result<>> save(int file) = 0;
  virtual Task<Result<>> restore(int file) = 0;
  // In the monitor's process.
  virtual Result<uint64_t> memory_address() const = 0;

  // Asks it. One that is slow to answer is lost.
  virtual Task<Fate> check() = 0;
  // What it has complained of.
  virtual std::string complaint() const = 0;

  // Whether the network card shows a carrier. That is part of the saved state.
  virtual Task<Result<>> set_link(bool up) = 0;

  virtual Task<Result<std::string>> screenshot() = 0;
  virtual Task<Result<>> set_keys(const Chord& keys, bool down) = 0;
  // As fractions of the screen.
  virtual Task<Result<>> move_pointer(double x, double y) = 0;
  virtual Task<Result<>> set_button(Button button, bool down) = 0;
  virtual Task<Result<>> serve_vnc(int socket) = 0;
};

class Hypervisor {
 public:
  virtual ~Hypervisor() = default;

  // These two block. The first gives why it cannot run that hardware, if so.
  virtual Result<> check(const Hardware& hardware) const = 0;
  // What the container that is the monitor's jail needs.
  virtual Result<container::Fittings> fit(const Launch& launch) const = 0;

  // `on_end` is called at most once, when the VM has ended by itself, and never after the monitor
  // is dropped. Dropping it ends nothing.
  virtual Result<std::shared_ptr<Monitor>> connect(int folder,
                                                   std::function<void(Fate)> on_end) const = 0;

  // Blocks. Boots the kernel with KVM, and gives why that failed, or nothing.
  virtual std::string probe_kvm(const std::string& kernel, int scratch) const = 0;
};

}  // namespace dsec::vm
