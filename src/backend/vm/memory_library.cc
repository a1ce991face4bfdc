// Preloaded into QEMU. Where QEMU maps a file that holds a plan, it gets private memory made of
// that plan's pieces. So a template needs no write permission, and QEMU, which takes the memory
// for shared, leaves it out of a saved state.
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstddef>

#include "memory_plan.h"

namespace {

using dsec::vm::PlanHead;
using dsec::vm::PlanPiece;

void* map(void* address, size_t size, int protection, int flags, int file, off_t offset) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): that is what the call gives.
  return reinterpret_cast<void*>(syscall(SYS_mmap, address, size, protection, flags, file, offset));
}

bool read_at(int file, void* target, size_t size, uint64_t offset) {
  for (auto* next = static_cast<char*>(target); size > 0;) {
    const ssize_t count = pread(file, next, size, static_cast<off_t>(offset));
    if (count <= 0) {
      return false;
    }
    next += count;
    offset += static_cast<uint64_t>(count);
    size -= static_cast<size_t>(count);
  }
  return true;
}

// One touched byte would otherwise cost 2 MiB, of the guest's memory or of QEMU's own.
[[gnu::constructor]] void shun_huge_pages() { prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0); }

bool holds_plan(int file, PlanHead& head) {
  return file >= 0 && read_at(file, &head, sizeof head, 0) && head.magic == dsec::vm::kPlanMagic;
}

bool follow(PlanHead head, int plan, char* memory, size_t size, int protection) {
  constexpr int kFlags = MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE;
  bool fine = map(memory, size, protection, kFlags | MAP_ANONYMOUS, -1, 0) != MAP_FAILED;
  for (uint64_t index = 0; fine && index < head.pieces; ++index) {
    PlanPiece piece;
    fine = read_at(plan, &piece, sizeof piece, sizeof head + index * sizeof piece) &&
           piece.offset + piece.size <= size;
    if (fine && piece.copied != 0) {
      fine = read_at(piece.descriptor, memory + piece.offset, piece.size, piece.file_offset);
    } else if (fine) {
      fine = map(memory + piece.offset, piece.size, protection, kFlags, piece.descriptor,
                 static_cast<off_t>(piece.file_offset)) != MAP_FAILED;
    }
  }
  head.address = reinterpret_cast<uint64_t>(memory);
  return fine && pwrite(plan, &head, sizeof head, 0) == sizeof head;
}

}  // namespace

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" void* mmap64(void* address, size_t size, int protection, int flags, int file,
                        off64_t offset) noexcept {
  PlanHead head;
  if ((flags & MAP_FIXED) == 0 || !holds_plan(file, head)) {
    return map(address, size, protection, flags, file, offset);
  }
  return follow(head, file, static_cast<char*>(address), size, protection) ? address : MAP_FAILED;
}

// For pages that the guest has freed, QEMU punches a hole in the file, and then drops them from
// its memory. The second alone is wanted.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int fallocate64(int file, int mode, off64_t offset, off64_t size) {
  PlanHead head;
  return holds_plan(file, head)
             ? 0
             : static_cast<int>(syscall(SYS_fallocate, file, mode, offset, size));
}
