// Making and copying the files of a VM's folder. All of it blocks.
#pragma once

#include "agent/protocol/guest.h"
#include "os/file.h"

namespace dsec::vm {

using protocol::Extent;

// The monitor runs as nobody, and may change a file of this mode. It cannot change the folder.
constexpr mode_t kSharedMode = 0666;

// Empty, even if it was there.
Result<Fd> create_file(int folder, const std::string& name, mode_t mode);

// Replaces a file whole. It is not synced: no VM outlives the machine.
Result<> put_file(int folder, const std::string& name, std::string_view bytes, mode_t mode = 0600);

// The parts that are not holes. Those less than `gap` apart are joined.
Result<std::vector<Extent>> data_in(int file, uint64_t gap = 1);

// Keeps the holes, and shares the blocks where the file system can.
Result<Fd> copy_file(int from, int to, const std::string& name, mode_t mode);

// The disk that it takes. Zero if there is no such file.
uint64_t space_of(int folder, const std::string& name);

Result<> link_file(int from, int to, const std::string& name);

// An empty ext4 file system.
Result<> make_ext4(int folder, const std::string& name, uint64_t bytes);

// An empty qcow2 file that names no other; the monitor is told what lies below.
Result<> make_qcow2(int folder, const std::string& name, uint64_t virtual_bytes);

}  // namespace dsec::vm
