// What a VM is made of. A saved VM starts again only on the same.
#pragma once

#include "agent/protocol/wire.h"

namespace dsec::vm {

// Stored in wire form.
struct Hardware {
  bool full = false;  // It boots a disk through firmware, and has a screen.
  bool kvm = false;
  uint64_t memory_bytes = 0;
  uint32_t cpus = 0;
  uint64_t pmem_bytes = 0;  // Not zero: the layers are mapped, for DAX.
  bool uefi = false;
  bool virtio_disk = true;  // Otherwise SATA and an e1000, for which any system has drivers.
  bool has_agent = true;
  uint64_t disk_bytes = 0;         // The most that its own disk's file may take.
  std::vector<std::string> chain;  // The image's disk files, the lowest first.
  uint64_t layer_bytes = 0;        // Of all that a microVM has mounted.
  bool has_balloon = false;        // By which the guest reports its free pages.
  DSEC_WIRE(full, kvm, memory_bytes, cpus, pmem_bytes, uefi, virtio_disk, has_agent, disk_bytes,
            chain, layer_bytes, has_balloon)
};

// The files of a VM's folder, and the first five of a saved one's.
namespace file {
const std::string kHardware = "hardware";
const std::string kDisk = "disk";
const std::string kDevices = "devices";  // All of its state but the memory.
const std::string kMemory = "memory";    // Never written again, and shared by hard links.
const std::string kConsole = "console.log";
const std::string kPages = "pages";  // Of a suspended one: those that differ from kMemory.
const std::string kPageRuns = "page-runs";
const std::string kToGuest = "relay.in";
const std::string kFromGuest = "relay.out";
const std::string kConsoleInput = "console.in";
const std::string kNetwork = "network.sock";  // See Machine::connect_network.
}  // namespace file

}  // namespace dsec::vm
